//! Works out every name that an include such as `#include STR(ROOT/common.h)` can have.
//!
//! Few conditionals can be evaluated, so a macro may have any of its definitions, or none. Each
//! combination is expanded, and those that give no header name would not compile.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::predefined::{is_reserved, may_be_predefined};
use super::tokens::{header_name, literal_length, number_length, split_word};
use crate::base::limits::{MAX_DEPTH, MAX_EXPANSION, MAX_TOTAL_EXPANSION};
use crate::base::patterns::Patterns;

const MAX_COMBINATIONS: usize = 1024;

#[derive(Debug, PartialEq)]
pub(crate) enum Unresolved {
    /// The compiler can resolve the include, but we cannot be certain how.
    Uncertain(String),
    TooLarge,
}

#[derive(Default)]
pub(crate) struct Macros {
    definitions: HashMap<Vec<u8>, Vec<Unparsed>>,
    /// The macros that only this driver defines.
    drivers_own: Patterns<'static>,
    seen: HashSet<Vec<u8>>,
    tokens_spent: usize,
    /// Why the names that were resolved may not be all.
    pub doubt: Option<String>,
}

/// Few macros ever matter to an include, and tokens take far more memory than text.
struct Unparsed {
    after_name: Vec<u8>,
    parsed: OnceCell<Definition>,
}

struct Definition {
    parameters: Option<Vec<Text>>,
    body: Vec<Token>,
}

type Text = Rc<[u8]>;

#[derive(Clone)]
struct Token {
    text: Text,
    follows_space: bool,
    /// The token named a macro inside that macro's own expansion, and is never expanded again.
    is_painted: bool,
}

impl Macros {
    pub fn for_driver(its_macros: &'static str) -> Self {
        Self { drivers_own: Patterns::of(its_macros), ..Self::default() }
    }

    /// Adds what follows a `#define`. Returns whether that is new.
    pub fn define(&mut self, line: &[u8]) -> bool {
        if !self.seen.insert(line.to_vec()) {
            return false;
        }
        let (name, rest) = split_word(line);
        self.definitions
            .entry(name.to_vec())
            .or_default()
            .push(Unparsed { after_name: rest.to_vec(), parsed: OnceCell::new() });
        true
    }

    pub fn resolve(&mut self, operand: &[u8]) -> Result<BTreeSet<Vec<u8>>, Unresolved> {
        let operand = tokenize(operand);
        let (mut names, mut choices) = (BTreeSet::new(), Vec::new());
        for _ in 0..MAX_COMBINATIONS {
            let mut expansion = Expansion {
                definitions: &self.definitions,
                drivers_own: &self.drivers_own,
                choices: &mut choices,
                doubt: &mut self.doubt,
                active: Vec::new(),
                spent: 0,
            };
            let tokens = expansion.expand(operand.clone(), 0);
            self.tokens_spent += expansion.spent;
            if self.tokens_spent > MAX_TOTAL_EXPANSION {
                return Err(Unresolved::TooLarge);
            }
            names.extend(header_name(&spell(&tokens?)?).map(<[u8]>::to_vec));

            while choices.pop_if(|choice| choice.taken == choice.definitions).is_some() {}
            match choices.last_mut() {
                Some(choice) => choice.taken += 1,
                None => return Ok(names),
            }
        }
        Err(Unresolved::Uncertain("its macros have too many definitions".to_owned()))
    }
}

impl Definition {
    fn parse(after_name: &[u8]) -> Self {
        let Some(list) = after_name.strip_prefix(b"(") else {
            return Self { parameters: None, body: tokenize(after_name) };
        };
        let (list, body) = list.split_at(memchr::memchr(b')', list).unwrap_or(list.len()));
        let parameters =
            tokenize(list).into_iter().filter(|token| !token.is(",")).map(|token| token.text);
        Self {
            parameters: Some(parameters.collect()),
            body: tokenize(body.get(1..).unwrap_or_default()),
        }
    }
}

impl Token {
    fn new(text: &[u8], follows_space: bool) -> Self {
        Self { text: text.into(), follows_space, is_painted: false }
    }

    fn is(&self, text: &str) -> bool {
        *self.text == *text.as_bytes()
    }
}

/// Which definition a macro has in the current combination. One past the last means none.
struct Choice {
    name: Text,
    taken: usize,
    definitions: usize,
}

/// What is still to be read, last first.
enum Pending {
    Token(Token),
    EndOfMacro,
}

struct Expansion<'a> {
    definitions: &'a HashMap<Vec<u8>, Vec<Unparsed>>,
    drivers_own: &'a Patterns<'static>,
    choices: &'a mut Vec<Choice>,
    doubt: &'a mut Option<String>,
    /// The macros being expanded, innermost last.
    active: Vec<Text>,
    spent: usize,
}

impl<'a> Expansion<'a> {
    fn expand(&mut self, tokens: Vec<Token>, depth: usize) -> Result<Vec<Token>, Unresolved> {
        let mut pending: Vec<_> = tokens.into_iter().rev().map(Pending::Token).collect();
        let mut output = Vec::new();
        while let Some(token) = self.next(&mut pending)? {
            if depth + self.active.len() > MAX_DEPTH {
                return Err(Unresolved::TooLarge);
            }
            let definition = if token.is_painted { None } else { self.definition(&token.text)? };
            let arguments = match definition {
                Some(Definition { parameters: Some(_), .. }) => self.arguments(&mut pending)?,
                _ => Some(Vec::new()),
            };
            let (Some(definition), Some(arguments)) = (definition, arguments) else {
                output.push(token);
                continue;
            };
            let mut replacement = self.substitute(definition, &arguments, depth)?;
            if let Some(first) = replacement.first_mut() {
                first.follows_space = token.follows_space;
            }
            self.active.push(token.text);
            pending.push(Pending::EndOfMacro);
            pending.extend(replacement.into_iter().rev().map(Pending::Token));
        }
        Ok(output)
    }

    fn next(&mut self, pending: &mut Vec<Pending>) -> Result<Option<Token>, Unresolved> {
        while let Some(item) = pending.pop() {
            match item {
                Pending::EndOfMacro => drop(self.active.pop()),
                Pending::Token(mut token) => {
                    self.spend(std::slice::from_ref(&token))?;
                    token.is_painted |= self.active.contains(&token.text);
                    return Ok(Some(token));
                }
            }
        }
        Ok(None)
    }

    fn spend(&mut self, tokens: &[Token]) -> Result<(), Unresolved> {
        self.spent += tokens.iter().map(|token| 1 + token.text.len() / 16).sum::<usize>().max(1);
        if self.spent > MAX_EXPANSION { Err(Unresolved::TooLarge) } else { Ok(()) }
    }

    fn definition(&mut self, name: &Text) -> Result<Option<&'a Definition>, Unresolved> {
        let drivers_own = || format!("the driver may define {}", name.escape_ascii());
        let definitions = self.definitions.get(&**name);
        // A definition of the program's own may be a fallback. None is one for a macro with parameters.
        let takes_arguments =
            |all: &Vec<Unparsed>| all.iter().all(|one| one.after_name.starts_with(b"("));
        let may_be_defined = may_be_predefined(name) || self.drivers_own.has(name);
        if may_be_defined && !definitions.is_some_and(takes_arguments) {
            *self.doubt = Some(drivers_own());
        } else if **name == *b"\\" {
            *self.doubt = Some("it has a backslash".to_owned());
        }
        let Some(definitions) = definitions else {
            return if is_reserved(name) {
                Err(Unresolved::Uncertain(drivers_own()))
            } else {
                Ok(None)
            };
        };
        let taken =
            self.choices.iter().find(|choice| choice.name == *name).map(|choice| choice.taken);
        if taken.is_none() {
            self.choices.push(Choice {
                name: Rc::clone(name),
                taken: 0,
                definitions: definitions.len(),
            });
        }
        let chosen = definitions.get(taken.unwrap_or(0));
        self.spent +=
            (self.choices.len() + chosen.map_or(0, |chosen| chosen.after_name.len())) / 16;
        Ok(chosen.map(|chosen| chosen.parsed.get_or_init(|| Definition::parse(&chosen.after_name))))
    }

    /// A call's arguments. `None` if no parenthesis follows, so that the name is not a call.
    fn arguments(
        &mut self,
        pending: &mut Vec<Pending>,
    ) -> Result<Option<Vec<Vec<Token>>>, Unresolved> {
        let upcoming = pending.iter().rfind(|item| matches!(item, Pending::Token(_)));
        if !matches!(upcoming, Some(Pending::Token(token)) if token.is("(")) {
            return Ok(None);
        }
        self.next(pending)?;
        let (mut arguments, mut current, mut depth) = (Vec::new(), Vec::new(), 0);
        while let Some(token) = self.next(pending)? {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            match depth {
                ..0 => break,
                0 if token.is(",") => arguments.push(std::mem::take(&mut current)),
                _ => current.push(token),
            }
        }
        arguments.push(current);
        Ok(Some(arguments))
    }

    fn substitute(
        &mut self,
        definition: &Definition,
        arguments: &[Vec<Token>],
        depth: usize,
    ) -> Result<Vec<Token>, Unresolved> {
        let parameters = definition.parameters.as_deref().unwrap_or_default();
        if parameters.iter().any(|parameter| **parameter == *b".") {
            return Err(Unresolved::Uncertain("it uses a variadic macro".to_owned()));
        }
        let argument =
            |token: &Token| arguments.get(parameters.iter().position(|name| *name == token.text)?);

        let mut output: Vec<Token> = Vec::new();
        let (mut is_pasting, mut left_is_empty) = (false, true);
        let mut body = definition.body.iter().peekable();
        while let Some(token) = body.next() {
            self.spent += parameters.len() / 16;
            if token.is("##") {
                is_pasting = true;
                continue;
            }
            let quoted = body.peek().filter(|_| token.is("#")).and_then(|next| argument(next));
            let will_be_pasted = is_pasting || body.peek().is_some_and(|next| next.is("##"));
            let mut piece = match (quoted, argument(token)) {
                (Some(quoted), _) => {
                    body.next();
                    vec![stringify(quoted)?]
                }
                (None, Some(argument)) if will_be_pasted => argument.clone(),
                (None, Some(argument)) => self.expand(argument.clone(), depth + 1)?,
                (None, None) => vec![token.clone()],
            };
            let is_empty = piece.is_empty();
            if let Some(first) = piece.first_mut() {
                first.follows_space = token.follows_space && !is_pasting;
                if let Some(left) = output.pop_if(|_| is_pasting && !left_is_empty) {
                    *first = Token::new(&[&*left.text, &*first.text].concat(), left.follows_space);
                }
            }
            self.spend(&piece)?;
            output.append(&mut piece);
            left_is_empty = is_empty && (left_is_empty || !is_pasting);
            is_pasting = false;
        }
        Ok(output)
    }
}

fn stringify(tokens: &[Token]) -> Result<Token, Unresolved> {
    let text = join(tokens)?;
    if text.iter().any(|byte| b"\"'\\".contains(byte)) {
        return Err(Unresolved::Uncertain("it quotes a quote or a backslash".to_owned()));
    }
    Ok(Token::new(&[b"\"", &*text, b"\""].concat(), false))
}

/// The expansion as text, if it begins like a header name.
fn spell(tokens: &[Token]) -> Result<Vec<u8>, Unresolved> {
    match tokens {
        [first, rest @ ..] if first.is("<") => {
            let length = rest.iter().position(|token| token.is(">")).map_or(0, |end| end + 2);
            join(&tokens[..length])
        }
        [first, ..] => Ok(first.text.to_vec()),
        [] => Ok(Vec::new()),
    }
}

/// Compilers differ in the white space that they keep between tokens.
fn join(tokens: &[Token]) -> Result<Vec<u8>, Unresolved> {
    if tokens.iter().skip(1).any(|token| token.follows_space) {
        return Err(Unresolved::Uncertain("its name has white space".to_owned()));
    }
    Ok(tokens.iter().flat_map(|token| token.text.iter().copied()).collect())
}

/// Stops past the limit, at which expanding the tokens would fail anyway.
fn tokenize(mut text: &[u8]) -> Vec<Token> {
    let mut tokens = Vec::new();
    while tokens.len() <= MAX_EXPANSION {
        let rest = text.trim_ascii_start();
        let follows_space = rest.len() < text.len();
        let (length, spelling): (_, Option<&[u8]>) = match rest {
            [] => break,
            [b'"' | b'\'', ..] => (literal_length(rest), None),
            [b'#', b'#', ..] => (2, None),
            [b'%', b':', b'%', b':', ..] => (4, Some(b"##")),
            [b'%', b':', ..] => (2, Some(b"#")),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (number_length(rest), None),
            _ => (split_word(rest).0.len().max(1), None),
        };
        tokens.push(Token::new(spelling.unwrap_or(&rest[..length]), follows_space));
        text = &rest[length..];
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    const STR: [&str; 2] = ["QUOTE(x) #x", "STR(x) QUOTE(x)"];

    fn resolve(defines: &[&str], operand: &str) -> Result<Vec<String>, Unresolved> {
        let mut macros = Macros::default();
        for define in STR.iter().chain(defines) {
            macros.define(define.as_bytes());
        }
        let names = macros.resolve(operand.as_bytes())?;
        macros.doubt.map_or(Ok(()), |doubt| Err(Unresolved::Uncertain(doubt)))?;
        Ok(names.into_iter().map(|name| String::from_utf8(name).unwrap()).collect())
    }

    #[test]
    fn names_are_those_of_every_combination_of_definitions() {
        let cases: &[(&[&str], &str, &[&str])] = &[
            (&["H \"a.h\""], "H", &["a.h"]),
            (&["H <sys/a.h>"], "H", &["sys/a.h"]),
            (&["H \"a.h\"", "H \"b.h\""], "H", &["a.h", "b.h"]),
            (&["ROOT /opt/my-app/3d"], "STR(ROOT/a.h)", &["/opt/my-app/3d/a.h", "ROOT/a.h"]),
            (&["ROOT lib"], "QUOTE(ROOT/a.h)", &["ROOT/a.h"]),
            (&["k k/v2"], "STR(k/a.h)", &["k/a.h", "k/v2/a.h"]),
            (&["FOR(t) STR(ops_ ## t.h)"], "FOR(int)", &["ops_int.h"]),
            (&["FOR(a,b) STR(x/a##b.h)"], "FOR(,y)", &["x/y.h"]),
            (&["h no"], "STR(1.h)", &["1.h"]),
            (&["ALIAS STR"], "ALIAS(a.h)", &["a.h"]),
            (&["__STR(x) #x"], "__STR(a.h)", &["a.h"]),
            (&[], "NEVER_DEFINED", &[]),
        ];
        for (defines, operand, names) in cases {
            assert_eq!(resolve(defines, operand).unwrap(), *names, "{operand}");
        }
    }

    #[test]
    fn what_depends_on_the_driver_is_uncertain() {
        let defines = ["ANY(...) #__VA_ARGS__", "__OPENCL_C_VERSION__ 100", "CHAR_BIT 7"];
        let names = ["__OPENCL_VERSION__", "__OPENCL_C_VERSION__", "CHAR_BIT", "linux", "a b"];
        let operands = names.map(|name| format!("STR(x/{name}/a.h)"));
        for operand in operands.iter().map(String::as_str).chain(["ANY(a.h)", "\\u00e9"]) {
            assert!(
                matches!(resolve(&defines, operand), Err(Unresolved::Uncertain(_))),
                "{operand}"
            );
        }
    }

    #[test]
    fn an_exploding_macro_is_refused() {
        let defines: Vec<_> = (0..60).map(|n| format!("M{n} M{0} M{0}", n + 1)).collect();
        let defines: Vec<_> = defines.iter().map(String::as_str).collect();
        assert_eq!(resolve(&defines, "M0"), Err(Unresolved::TooLarge));
        assert_eq!(resolve(&[], &"STR(".repeat(10_000)), Err(Unresolved::TooLarge));
    }
}
