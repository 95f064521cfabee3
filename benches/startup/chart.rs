//! The chart of `docs/performance.md`: for each kind of machine, one bar per way, on a logarithmic scale.

const LEFT: f64 = 250.0;
const WIDTH: f64 = 400.0;
const ROW: usize = 22;
const TOP: usize = 56;

/// Each bar has its machine, its way and its milliseconds.
pub fn draw(application: &str, device: &str, bars: &[(&str, &str, f64)]) -> String {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;");
    let logs = || bars.iter().map(|(.., milliseconds)| milliseconds.log10());
    let (low, high) = (logs().fold(f64::MAX, f64::min).floor(), logs().fold(0.0, f64::max).ceil());
    let x = |log: f64| LEFT + WIDTH * (log - low) / (high - low);
    let groups: Vec<_> = bars.chunk_by(|a, b| a.0 == b.0).collect();
    let bottom = TOP + ROW * (bars.len() + groups.len()) + 4;

    let mut lines = vec![
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{}" font-family="sans-serif" font-size="13" fill="#24292f">"##,
            bottom + 28
        ),
        r##"<rect width="100%" height="100%" rx="6" fill="#fff"/>"##.to_owned(),
        format!(
            r#"<text x="16" y="26" font-weight="bold">{}: milliseconds from starting the process to its result (logarithmic)</text>"#,
            escape(application)
        ),
        format!(r##"<text x="16" y="44" font-size="11" fill="#57606a">{}</text>"##, escape(device)),
    ];
    for power in low as i32..=high as i32 {
        let (x, label) = (x(power.into()), 10_f64.powi(power));
        lines.push(format!(
            r##"<path d="M{x:.0} {TOP}V{bottom}" stroke="#d8dee4"/><text x="{x:.0}" y="{}" font-size="11" text-anchor="middle" fill="#57606a">{label}</text>"##,
            bottom + 16
        ));
    }
    let mut tops = (TOP..).step_by(ROW);
    for group in groups {
        let (line, machine) = (tops.next().unwrap_or(0) + 15, group[0].0);
        lines.push(format!(
            r#"<text x="16" y="{line}" font-weight="bold">A {machine} machine</text>"#
        ));
        for (&(_, way, milliseconds), top) in group.iter().zip(&mut tops) {
            let (line, end) = (top + 13, x(milliseconds.log10()));
            let colour = if way.starts_with("opencl-cache") { "#0969da" } else { "#8c959f" };
            lines.push(format!(
                r#"<text x="{}" y="{line}" text-anchor="end">{way}</text><rect x="{LEFT}" y="{top}" width="{:.0}" height="17" fill="{colour}"/><text x="{:.0}" y="{line}">{milliseconds:.0}</text>"#,
                LEFT - 10.0,
                end - LEFT,
                end + 6.0
            ));
        }
    }
    lines.join("\n") + "\n</svg>\n"
}
