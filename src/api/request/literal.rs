//! Rust's values as OpenCL C spells them.

use std::any::type_name;
use std::fmt::Display;

/// A float as a literal of its type, and anything else as it displays.
///
/// Floats are told by the name of their type, because `Request::define` takes any `Display`, and
/// `Any` would shut out borrowed values.
pub(super) fn literal<T: Display>(value: &T) -> String {
    let text = value.to_string();
    let (suffix, cast) = match innermost(type_name::<T>()) {
        "f32" => ("f", ""),
        "f64" => ("", "(double)"),
        _ => return text,
    };
    // Rust shows the fewest digits that give the same number back, and never an exponent.
    match text.as_str() {
        "NaN" => format!("({cast}NAN)"),
        "inf" => format!("({cast}INFINITY)"),
        "-inf" => format!("(-{cast}INFINITY)"),
        _ if text.contains('.') => format!("{text}{suffix}"),
        _ => format!("{text}.0{suffix}"),
    }
}

/// A type's name without the references and the standard library's pointers around it.
fn innermost(name: &str) -> &str {
    let is_standard = ["alloc::", "core::", "std::"].iter().any(|start| name.starts_with(start));
    let pointee = || {
        name.strip_suffix('>')?.split_once('<').map(|(_, inner)| inner.trim_start_matches("'_, "))
    };
    let inner = name.strip_prefix("&mut ").or(name.strip_prefix('&'));
    inner.or_else(|| pointee().filter(|_| is_standard)).map_or(name, innermost)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_keep_their_type_behind_any_pointer() {
        let cell = std::cell::RefCell::new(2.0_f32);
        let singles = [
            literal(&2.0_f32),
            literal(&&&2.0_f32),
            literal(&&mut 2.0_f32),
            literal(&Box::new(2.0_f32)),
            literal(&cell.borrow()),
        ];
        assert_eq!(singles, ["2.0f"; 5]);
        assert_eq!(
            [2.0, -0.0, 0.1, f64::NEG_INFINITY].map(|value| literal(&value)),
            ["2.0", "-0.0", "0.1", "(-(double)INFINITY)"]
        );
        assert_eq!([literal(&2), literal(&"2"), literal(&"f32".to_owned())], ["2", "2", "f32"]);
    }
}
