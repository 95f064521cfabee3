//! Drivers search the working directory first, so a file there would win over a header in memory.

use std::collections::BTreeMap;
use std::path::Path;

use memchr::memmem;

use crate::base::files::read_file;
use crate::base::limits::MAX_FILE;
use crate::base::spec::{SECOND_NAME, is_same_name};

/// Gives each header that another file would hide a second name, and has the includes in memory use
/// that. Its namesakes in other folders get one too, so that an include still finds the nearest.
pub(super) fn unhide(source: &mut Vec<u8>, headers: &mut BTreeMap<String, Vec<u8>>) {
    let is_hidden = |(name, text): &(&String, &Vec<u8>)| {
        read_file(Path::new(name), MAX_FILE).is_ok_and(|found| found != **text)
    };
    let file_name = |name: &str| name.rsplit('/').next().unwrap_or_default().to_owned();
    let hidden: Vec<_> =
        headers.iter().filter(is_hidden).map(|(name, _)| file_name(name)).collect();
    let mut renamed: Vec<_> = headers.keys().cloned().collect();
    renamed.retain(|name| hidden.contains(&file_name(name)));
    if renamed.is_empty() {
        return;
    }
    for text in headers.values_mut().chain([source]) {
        rename_includes(text, &renamed);
    }
    for name in renamed {
        // Another header may reach this one by a path that is spelled otherwise.
        let forwarding = format!("#include \"{}{SECOND_NAME}\"\n", file_name(&name));
        let text = headers.insert(name.clone(), forwarding.into_bytes());
        headers.insert(name + SECOND_NAME, text.unwrap_or_default());
    }
}

fn rename_includes(text: &mut Vec<u8>, names: &[String]) {
    let end_of_name = |at: usize| {
        let [b'"' | b'<', rest @ ..] = text[at + "include".len()..].trim_ascii_start() else {
            return None;
        };
        let length = memchr::memchr3(b'"', b'>', b'\n', rest)?;
        let spelled = str::from_utf8(&rest[..length]).ok()?;
        names
            .iter()
            .any(|name| is_same_name(name, spelled))
            .then(|| text.len() - rest.len() + length)
    };
    let ends: Vec<_> = memmem::find_iter(text, "include").filter_map(end_of_name).collect();
    for end in ends.into_iter().rev() {
        text.splice(end..end, SECOND_NAME.bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_includes_of_that_very_header_are_renamed() {
        let marked = "#include \"./v.h@\"\n# include<v.h@>\n#include \"a/v.h\"\nf(\"v.h\")";
        let mut text = marked.replace('@', "").into_bytes();
        rename_includes(&mut text, &["v.h".to_owned()]);
        assert_eq!(text, marked.replace('@', SECOND_NAME).as_bytes());
    }
}
