//! Walks the blocks of LLVM bitcode, as LLVM's "Bitstream format" has them.
//!
//! Zeros read as the end of a block, and LLVM does not compare that place with the block's length. So it
//! takes bitcode with a blank sector for a smaller module, and the driver crashes only at a launch.

use std::collections::HashMap;

const MAGIC: &[u8] = b"BC\xC0\xDE";
const END_BLOCK: u64 = 0;
const ENTER_BLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const PLAIN_RECORD: u64 = 3;
/// The block whose abbreviations are for other blocks, and its record that says for which.
const BLOCK_INFO: u64 = 0;
const SET_BLOCK: u64 = 1;
const MAX_DEPTH: u32 = 32;

/// The layout of a record.
type Abbreviation = Vec<Operand>;

#[derive(Clone, Copy)]
enum Operand {
    /// A field of this many bits. A literal has none.
    Fixed(u64),
    /// A number in chunks of this many bits.
    Variable(u64),
    /// A count, and that many of the next operand.
    Array,
    Blob,
}

/// Whether `bytes` begin as bitcode, and a block does not end where its length says.
pub(super) fn is_damaged(bytes: &[u8]) -> bool {
    let Some(bytes) = bytes.strip_prefix(MAGIC) else { return false };
    let mut reader = Reader { bytes, position: 0, shared: HashMap::new() };
    // Padding may follow the last block.
    while bytes.iter().skip(reader.position as usize / 8).any(|&byte| byte != 0) {
        if reader.fixed(2) != Some(ENTER_BLOCK) || reader.block(0).is_none() {
            return true;
        }
    }
    false
}

struct Reader<'a> {
    bytes: &'a [u8],
    /// The number of bits that have been read.
    position: u64,
    /// The abbreviations with which each kind of block begins.
    shared: HashMap<u64, Vec<Abbreviation>>,
}

impl Reader<'_> {
    fn block(&mut self, depth: u32) -> Option<()> {
        let (kind, width) = (self.variable(8)?, self.variable(4)?);
        self.align()?;
        let end = self.fixed(32)? * 32 + self.position;
        if kind == BLOCK_INFO {
            // Each module of a file has its own.
            self.shared.clear();
        }
        let mut abbreviations = self.shared.get(&kind).cloned().unwrap_or_default();
        let mut described = None;
        loop {
            match self.fixed(width)? {
                END_BLOCK => {
                    self.align()?;
                    return (self.position == end).then_some(());
                }
                ENTER_BLOCK if depth < MAX_DEPTH => self.block(depth + 1)?,
                ENTER_BLOCK => return None,
                DEFINE_ABBREVIATION if kind == BLOCK_INFO => {
                    let abbreviation = self.abbreviation()?;
                    self.shared.entry(described?).or_default().push(abbreviation);
                }
                DEFINE_ABBREVIATION => abbreviations.push(self.abbreviation()?),
                PLAIN_RECORD => {
                    let code = self.variable(6)?;
                    for index in 0..self.variable(6)? {
                        let value = self.variable(6)?;
                        if (kind, code, index) == (BLOCK_INFO, SET_BLOCK, 0) {
                            described = Some(value);
                        }
                    }
                }
                number => self.record(abbreviations.get(number as usize - 4)?)?,
            }
        }
    }

    fn abbreviation(&mut self) -> Option<Abbreviation> {
        (0..self.variable(5)?).map(|_| self.operand()).collect()
    }

    fn operand(&mut self) -> Option<Operand> {
        if self.fixed(1)? == 1 {
            return self.variable(8).map(|_| Operand::Fixed(0));
        }
        Some(match self.fixed(3)? {
            1 => Operand::Fixed(self.variable(5)?),
            2 => match self.variable(5)? {
                0 => Operand::Fixed(0),
                width => Operand::Variable(width),
            },
            3 => Operand::Array,
            4 => Operand::Fixed(6),
            5 => Operand::Blob,
            _ => return None,
        })
    }

    fn record(&mut self, abbreviation: &[Operand]) -> Option<()> {
        let mut operands = abbreviation.iter();
        while let Some(operand) = operands.next() {
            let (count, element) = match operand {
                Operand::Array => (self.variable(6)?, *operands.next()?),
                other => (1, *other),
            };
            match element {
                Operand::Fixed(width) => self.skip(count.checked_mul(width)?)?,
                Operand::Variable(width) => {
                    (0..count).try_for_each(|_| self.variable(width).map(drop))?;
                }
                Operand::Blob => {
                    let length = self.variable(6)?;
                    self.align()?;
                    self.skip(length.checked_mul(8)?)?;
                    self.align()?;
                }
                Operand::Array => return None,
            }
        }
        Some(())
    }

    fn fixed(&mut self, width: u64) -> Option<u64> {
        let start = self.position;
        self.skip(Some(width).filter(|&width| width <= 32)?)?;
        let bytes = &self.bytes[start as usize / 8..self.position.div_ceil(8) as usize];
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        Some(word >> (start % 8) & ((1 << width) - 1))
    }

    /// The highest bit of each chunk says that another follows.
    fn variable(&mut self, width: u64) -> Option<u64> {
        let (mut value, digits) = (0, width.checked_sub(1).filter(|&digits| digits > 0)?);
        for shift in (0..64).step_by(digits as usize) {
            let chunk = self.fixed(width)?;
            value |= (chunk & ((1 << digits) - 1)) << shift;
            if chunk >> digits == 0 {
                return Some(value);
            }
        }
        None
    }

    fn skip(&mut self, bits: u64) -> Option<()> {
        let end = self.position.checked_add(bits)?;
        self.position = Some(end).filter(|&end| end <= self.bytes.len() as u64 * 8)?;
        Some(())
    }

    fn align(&mut self) -> Option<()> {
        self.skip(self.position.next_multiple_of(32) - self.position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The block with which LLVM 15.0.6 names itself.
    const SAMPLE: &[u8] = b"\x42\x43\xc0\xde\x35\x14\x00\x00\x05\x00\x00\x00\x62\x0c\x30\x24\
        \x4a\x59\xbe\x66\x9d\xfb\xb4\xaf\x0b\x51\x80\x4c\x01\x00\x00\x00";

    #[test]
    fn a_block_must_end_where_its_length_says() {
        assert!(!is_damaged(SAMPLE) && !is_damaged(&[SAMPLE, &[0; 4]].concat()));
        assert!(!is_damaged(b"another format"));
        assert!((5..SAMPLE.len()).all(|length| is_damaged(&SAMPLE[..length])));
        let mut blanked = SAMPLE.to_vec();
        blanked[12..].fill(0);
        assert!(is_damaged(&blanked));
    }

    #[test]
    fn no_change_of_a_byte_makes_the_walk_panic() {
        let changed = (0..SAMPLE.len()).flat_map(|at| {
            (0..=255).map(move |byte| [&SAMPLE[..at], &[byte], &SAMPLE[at + 1..]].concat())
        });
        assert!(changed.filter(|bytes| is_damaged(bytes)).count() > 1000);
    }
}
