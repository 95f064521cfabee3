//! A marker in a locked file, there for as long as a driver call runs. The lock is taken before
//! the marker is written, so a marker whose lock is free was left by a dead process.

use std::io;
use std::sync::OnceLock;

use crate::base::digest::Digest;
use crate::base::keys::CrashKeys;
use crate::base::random::random;
use crate::base::step::Step;
use crate::store::frame::Fields;
use crate::store::{Slot, Slots};

const MARKER_LENGTH: usize = 73;

#[must_use = "the step is watched only while the canary lives"]
pub(crate) struct Canary(Vec<Slot>);

#[derive(Debug, PartialEq)]
pub(super) struct Marker {
    pub step: Step,
    pub process: u64,
    pub keys: CrashKeys,
}

impl Canary {
    pub(super) fn raise(slots: &Slots<'_>, step: Step, keys: &[CrashKeys]) -> io::Result<Self> {
        let mut canary = Self(Vec::new());
        for &keys in keys {
            // A slot with a dead process's marker is left for the next sweep.
            let slot = slots.claim(|slot| matches!(Marker::read(slot), Ok(None)))?;
            slot.file.write(&Marker { step, process: process_id(), keys }.encode())?;
            canary.0.push(slot);
        }
        Ok(canary)
    }
}

impl Drop for Canary {
    fn drop(&mut self) {
        for slot in &self.0 {
            // A marker that stays counts as one failure, which the next success clears.
            let _ = Marker::erase(slot);
        }
    }
}

impl Marker {
    pub fn read(slot: &Slot) -> io::Result<Option<Self>> {
        Ok(Self::decode(&slot.file.read()?))
    }

    fn encode(&self) -> Vec<u8> {
        let CrashKeys { key, driver } = self.keys;
        [&[self.step as u8 + 1][..], &self.process.to_le_bytes(), &key.0, &driver.0].concat()
    }

    fn decode(bytes: &[u8; MARKER_LENGTH]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let [number] = fields.take().ok()?;
        Some(Self {
            step: *[Step::Load, Step::Save, Step::Compile]
                .get(usize::from(number).checked_sub(1)?)?,
            process: u64::from_le_bytes(fields.take().ok()?),
            keys: CrashKeys {
                key: Digest(fields.take().ok()?),
                driver: Digest(fields.take().ok()?),
            },
        })
    }

    pub fn erase(slot: &Slot) -> io::Result<()> {
        slot.file.write(&[0])
    }
}

/// Tells this process from all others. The system's process id would not: in a container it
/// may be 1 at every start.
pub(crate) fn process_id() -> u64 {
    static RANDOM: OnceLock<u64> = OnceLock::new();
    // A forked child inherits the random part.
    RANDOM.get_or_init(random) ^ u64::from(std::process::id())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_written_and_read_byte_for_byte() {
        let keys = CrashKeys { key: Digest([7; 32]), driver: Digest([9; 32]) };
        for (number, step) in [(1, Step::Load), (2, Step::Save), (3, Step::Compile)] {
            let bytes = [&[number, 44, 1, 0, 0, 0, 0, 0, 0][..], &[7; 32], &[9; 32]].concat();
            let marker = Marker { step, process: 300, keys };
            assert_eq!(marker.encode(), bytes);
            assert_eq!(Marker::decode(&bytes.try_into().unwrap()), Some(marker));
        }
        assert_eq!(Marker::decode(&[0; MARKER_LENGTH]), None);
    }
}
