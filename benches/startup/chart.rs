//! The README's chart: one bar per way to get a program, on a logarithmic scale.

const LEFT: f64 = 190.0;
const WIDTH: f64 = 450.0;
const ROW: usize = 30;

pub fn draw(program: &str, machine: &str, bars: &[(&str, f64)]) -> String {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;");
    let logs = || bars.iter().map(|(_, milliseconds)| milliseconds.log10());
    let (low, high) = (logs().fold(0.0, f64::min).floor(), logs().fold(1.0, f64::max).ceil());
    let x = |log: f64| LEFT + WIDTH * (log - low) / (high - low);
    let bottom = 66 + ROW * bars.len();

    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{}" font-family="sans-serif" font-size="14" fill="#24292f">
<rect width="100%" height="100%" rx="6" fill="#fff"/>
<text x="16" y="26" font-weight="bold">Milliseconds until {} is ready, in a new process (logarithmic)</text>
<text x="16" y="46" font-size="12" fill="#57606a">{}</text>
"##,
        bottom + 28,
        escape(program),
        escape(machine)
    );
    for power in low as i32..=high as i32 {
        let (x, label) = (x(power.into()), 10_f64.powi(power));
        svg += &format!(
            r##"<path d="M{x:.0} 60V{bottom}" stroke="#d8dee4"/><text x="{x:.0}" y="{}" font-size="12" text-anchor="middle" fill="#57606a">{label}</text>"##,
            bottom + 16
        );
        svg += "\n";
    }
    for (row, &(name, milliseconds)) in bars.iter().enumerate() {
        let (top, end) = (66 + ROW * row, x(milliseconds.log10()));
        let (colour, weight) =
            if name == "opencl-cache" { ("#0969da", "bold") } else { ("#8c959f", "normal") };
        let (line, digits) = (top + 16, usize::from(milliseconds < 100.0));
        svg += &format!(
            r#"<g font-weight="{weight}"><text x="{}" y="{line}" text-anchor="end">{name}</text><rect x="{LEFT}" y="{top}" width="{:.0}" height="22" fill="{colour}"/><text x="{:.0}" y="{line}">{milliseconds:.digits$}</text></g>"#,
            LEFT - 10.0,
            end - LEFT,
            end + 6.0
        );
        svg += "\n";
    }
    svg + "</svg>\n"
}
