//! The names of the `-I` folders in build options. A key goes by the headers in them, so a folder that has
//! a new name at each start, as an AppImage's has, is no miss.

use std::ops::Range;

use super::options::{Options, folder_values};

/// What stands for a name. No request has it in its options.
const BLANK: char = '\0';

/// `options` without the names, unless one of them could also be read as part of a define.
///
/// Quotes, spaces, accents and all else that a driver may treat in a way of its own stay.
pub(crate) fn blank(options: &str) -> Option<String> {
    let (mut blanked, mut end) = (String::new(), 0);
    for place in places(options) {
        blanked += &options[end..place.start];
        end = place.end;
        let value = &options[place];
        if value.split(char::is_whitespace).any(|word| word.starts_with('-')) {
            return None;
        }
        for c in value.chars() {
            if !(c.is_ascii_alphanumeric() || "/._-+~".contains(c)) {
                blanked.push(c);
            } else if !blanked.ends_with(BLANK) {
                blanked.push(BLANK);
            }
        }
    }
    blanked += options.get(end..).filter(|_| end > 0)?;
    let code = |text: &str| {
        let Options { keyed, other, .. } = Options::of([text]);
        (keyed.defines, keyed.forced, other.defines, other.forced)
    };
    let has_one_reading = !options.contains(|c: char| c.is_control() || "\"'\\".contains(c));
    (has_one_reading || code(options) == code(&blanked)).then_some(blanked)
}

/// A driver's account of the options `old`, as it would be of `new`, which differ only in those names.
pub(crate) fn rename(account: &str, old: &str, new: &str) -> String {
    let (mut renamed, mut rest) = (String::new(), account);
    for (old_place, new_place) in places(old).into_iter().zip(places(new)) {
        // A driver may drop the quotes, or put a space after the option.
        let (old, new) = (old[old_place].trim_matches('"'), new[new_place].trim_matches('"'));
        let is_folder = |at: &usize| rest[..*at].trim_end_matches(is_gap).ends_with("-I");
        if let Some(at) = rest.match_indices(old).map(|(at, _)| at).find(is_folder) {
            renamed.extend([&rest[..at], new]);
            rest = &rest[at + old.len()..];
        }
    }
    renamed + rest
}

/// The options `old` with the names that `new` has, if both have as many folders.
pub(crate) fn as_in(old: &str, new: &str) -> Option<String> {
    (places(old).len() == places(new).len()).then(|| rename(old, old, new))
}

fn is_gap(c: char) -> bool {
    c.is_whitespace() || c == '"'
}

fn places(options: &str) -> Vec<Range<usize>> {
    let place = |value: &str| {
        let start = value.as_ptr().addr() - options.as_ptr().addr();
        start..start + value.len()
    };
    folder_values(options).into_iter().map(place).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_plain_characters_of_a_folders_name_are_blanked() {
        for (options, expected) in [
            ("-w -I /tmp/.mount_a1/cl -DA=/b -Irel", "-w -I * -DA=/b -I*"),
            ("-I\"/home/józef/my app\"\t-DS=\\\"s\\\"", "-I\"*ó* *\"\t-DS=\\\"s\\\""),
            (r"-I C:\a\b -isystem /s", r"-I *:\*\* -isystem /s"),
        ] {
            assert_eq!(blank(options).unwrap().replace(BLANK, "*"), expected);
        }
    }

    #[test]
    fn a_name_that_may_reach_the_code_stays() {
        for options in [
            "",
            "-w",
            "-D -Ia",
            "-DX=\"a -I b\"",
            "-DX=1\t-Ia",
            "-I \"a -DV=1\"",
            "-I-",
            "-include -Ia",
        ] {
            assert_eq!(blank(options), None, "{options}");
        }
    }

    #[test]
    fn a_drivers_account_gets_the_new_names() {
        let (old, new) = ("-Da -Ia -I \"/b c\"", "-Da -Ix -I \"/y z\"");
        assert_eq!(rename(old, old, new), new);
        assert_eq!(rename("-Da -I a -I /b c -w", old, new), "-Da -I x -I /y z -w");
    }
}
