//! Entry points for the fuzzers in `fuzz/`, compiled for them alone.

use crate::base::answers::Answers;
use crate::base::digest::Digest;
use crate::crash::Record;
use crate::source::{Branches, Macros, Options, Scan};
use crate::store::bundle::{Medium, Reader};
use crate::store::{Entry, frame};

const KEY: Digest = Digest([7; 32]);

/// Scans, expands every computed include, and checks that no text hides an include behind it.
pub fn scanner(text: &[u8]) {
    let scan = Scan::of(text, Branches::Possible);
    let mut macros = Macros::default();
    for define in &scan.defines {
        macros.define(define);
    }
    for operand in scan.computed.iter().take(4) {
        let _ = macros.resolve(operand);
    }

    let followed =
        Scan::of(&[text, b";\n*/ ;\n#include \"wanted.h\""].concat(), Branches::Possible);
    assert!(
        followed.uncacheable_reason.is_some()
            || followed.named.iter().any(|name| name == b"wanted.h")
    );
}

/// Checks that no text hides a folder behind it.
pub fn options(text: &str) {
    let Options { keyed, other, .. } = Options::of([format!("{text} -w -w -Iwanted").as_str()]);
    assert!(keyed.folders.iter().chain(&other.folders).any(|folder| folder == "wanted"));
}

/// Reads the bytes as they are, and with their checksum made right, to reach what lies behind it.
pub fn entry(bytes: &[u8]) {
    let mut signed = bytes.to_vec();
    if let Some(checked) = bytes.get(16..) {
        signed[8..16].copy_from_slice(&xxhash_rust::xxh3::xxh3_64(checked).to_le_bytes());
    }
    for bytes in [bytes.to_vec(), signed] {
        if let Ok(record) = frame::decode::<Record>(KEY, &bytes) {
            record.value.has_verdict(0);
        }
        if let Ok(entry) = Entry::verify(KEY, bytes) {
            assert!(!entry.binary().is_empty());
            Answers::decode(&entry.metadata.supplement.answers);
        }
    }
}

/// Looks up one key, and all of them.
pub fn bundle(bytes: &[u8]) {
    if let Ok(reader) = Reader::new(Medium::Memory(bytes)) {
        assert!(reader.find(KEY).ok().flatten().is_none_or(|entry| entry.key == KEY));
        _ = reader.entries();
        reader.descriptions().take(100).for_each(drop);
    }
}
