//! Tells which branches of `#if` are false on every OpenCL driver.
//!
//! Only two things are certain: plain numbers, and that `__OPENCL_VERSION__` is defined, which the
//! specification demands. `__OPENCL_C_VERSION__`, `__cplusplus` and `_WIN32` all vary.

use super::tokens::split_word;
use crate::base::limits::MAX_DEPTH;

pub(super) const VERSION_MACRO: &[u8] = b"__OPENCL_VERSION__";

/// The conditionals that are open at one place in a file, innermost last.
#[derive(Default)]
pub(super) struct Conditionals(Vec<Group>);

struct Group {
    /// No compiler takes the current branch.
    is_dead: bool,
    /// No compiler takes any later branch.
    is_settled: bool,
}

pub(super) struct Unbalanced;

impl Conditionals {
    pub fn is_dead(&self) -> bool {
        self.0.last().is_some_and(|group| group.is_dead)
    }

    pub fn are_closed(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes a directive for which [`is_conditional`] holds.
    pub fn follow(&mut self, directive: &[u8], operand: &[u8]) -> Result<(), Unbalanced> {
        let is_settled = if directive.starts_with(b"if") {
            self.is_dead()
        } else {
            self.0.pop().ok_or(Unbalanced)?.is_settled
        };
        let value = match directive {
            b"endif" => return Ok(()),
            _ if is_settled => Some(false),
            b"if" | b"elif" => evaluate(operand),
            b"ifdef" => is_defined(operand),
            b"ifndef" => is_defined(operand).map(|is_defined| !is_defined),
            b"else" => Some(true),
            // Older compilers do not know `#elifdef`.
            _ => None,
        };
        let is_settled = is_settled || value == Some(true);
        self.0.push(Group { is_dead: value == Some(false), is_settled });
        Ok(())
    }
}

pub(super) fn is_conditional(directive: &[u8]) -> bool {
    matches!(
        directive,
        b"if" | b"ifdef" | b"ifndef" | b"elif" | b"elifdef" | b"elifndef" | b"else" | b"endif"
    )
}

fn is_defined(name: &[u8]) -> Option<bool> {
    (name == VERSION_MACRO).then_some(true)
}

/// The value of a condition, or `None` if drivers may differ.
fn evaluate(condition: &[u8]) -> Option<bool> {
    let mut parser = Parser { rest: condition, depth: 0 };
    parser.any().ok().filter(|_| parser.rest.trim_ascii().is_empty())?
}

/// The condition has something other than numbers, `defined`, `!`, `&&`, `||` and parentheses.
/// That spoils all of it: in `0 && X`, the macro may expand to `1 || 1`.
struct Foreign;

struct Parser<'a> {
    rest: &'a [u8],
    depth: usize,
}

impl<'a> Parser<'a> {
    fn any(&mut self) -> Result<Option<bool>, Foreign> {
        self.chain("||", true, Self::all)
    }

    fn all(&mut self) -> Result<Option<bool>, Foreign> {
        self.chain("&&", false, Self::term)
    }

    /// Operands joined by `operator`, of which one with the value `decisive` settles the whole.
    fn chain(
        &mut self,
        operator: &str,
        decisive: bool,
        operand: fn(&mut Self) -> Result<Option<bool>, Foreign>,
    ) -> Result<Option<bool>, Foreign> {
        let mut value = operand(self)?;
        while self.eat(operator) {
            let next = operand(self)?;
            value = if [value, next].contains(&Some(decisive)) {
                Some(decisive)
            } else {
                value.and(next)
            };
        }
        Ok(value)
    }

    fn term(&mut self) -> Result<Option<bool>, Foreign> {
        self.depth += 1;
        let value = if self.depth > MAX_DEPTH {
            return Err(Foreign);
        } else if self.eat("!") {
            self.term()?.map(|value| !value)
        } else if self.eat("(") {
            let value = self.any()?;
            self.eat(")").then_some(value).ok_or(Foreign)?
        } else {
            match self.word() {
                b"0" => Some(false),
                b"1" | VERSION_MACRO => Some(true),
                b"defined" if self.eat("(") => {
                    let name = self.word();
                    self.eat(")").then(|| is_defined(name)).ok_or(Foreign)?
                }
                b"defined" => is_defined(self.word()),
                _ => return Err(Foreign),
            }
        };
        self.depth -= 1;
        Ok(value)
    }

    fn eat(&mut self, text: &str) -> bool {
        let rest = self.rest.trim_ascii_start().strip_prefix(text.as_bytes());
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn word(&mut self) -> &'a [u8] {
        let word;
        (word, self.rest) = split_word(self.rest.trim_ascii_start());
        word
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_holds_on_every_driver_is_certain() {
        let value = |text: &str| evaluate(text.replace('V', "__OPENCL_VERSION__").as_bytes());
        for text in ["1", "V", "defined V", "defined (A) || defined(V)", "!(0 && defined A)"] {
            assert_eq!(value(text), Some(true), "{text}");
        }
        for text in ["0", "!V", "!defined(V) && !defined(__CUDACC__)", "(0) || !1"] {
            assert_eq!(value(text), Some(false), "{text}");
        }
        let unknown = [
            "",
            "defined(__cplusplus)",
            "!defined(V) || defined(A)",
            "0 && A",
            "V < 200",
            "0 ? 0 : 1",
            "0 + 1",
            "0 | 1",
            "0 & 1",
            "1 != 1",
            "0x1",
            "(0",
            "defined(V",
        ];
        for text in unknown {
            assert_eq!(value(text), None, "{text}");
        }
        assert_eq!(value(&"!(".repeat(100_000)), None);
    }
}
