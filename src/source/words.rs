//! Splits build options into words. The specification does not say how, and drivers differ in
//! which quotes they honour, whether they keep them, and what a backslash does.

/// The words of `options` in each way that a driver might split them.
pub(super) fn splittings(options: &str) -> Vec<Vec<String>> {
    if !options.contains(['"', '\'', '\\']) {
        return vec![
            options.split(is_space).filter(|word| !word.is_empty()).map(Into::into).collect(),
        ];
    }
    let mut all = Vec::new();
    for quotes in ["", "\"", "\"'"] {
        for escapes in [Escapes::Nothing, Escapes::QuotesAndSpaces, Escapes::Anything] {
            for keeps_quotes in [false, true] {
                let words = split(options, quotes, escapes, keeps_quotes);
                if !all.contains(&words) {
                    all.push(words);
                }
            }
        }
    }
    all.push(split_at_quotes(options));
    all
}

/// rusticl's way, in which a quote also ends a word: `-DH="a b"` is `-DH=` and `a b`.
fn split_at_quotes(options: &str) -> Vec<String> {
    let pieces = options.split('"').enumerate();
    let words =
        pieces.flat_map(|(index, piece)| piece.split(move |c| index % 2 == 0 && is_space(c)));
    words.filter(|word| !word.is_empty()).map(Into::into).collect()
}

/// What a backslash can escape.
#[derive(Clone, Copy)]
enum Escapes {
    Nothing,
    QuotesAndSpaces,
    Anything,
}

fn split(options: &str, quotes: &str, escapes: Escapes, keeps_quotes: bool) -> Vec<String> {
    let is_escaped = |&c: &char| match escapes {
        Escapes::Nothing => false,
        Escapes::QuotesAndSpaces => is_space(c) || matches!(c, '"' | '\''),
        Escapes::Anything => true,
    };
    let (mut words, mut word, mut open) = (Vec::new(), String::new(), None);
    let mut characters = options.chars().peekable();
    while let Some(c) = characters.next() {
        if c == '\\' {
            word.push(characters.next_if(is_escaped).unwrap_or(c));
        } else if open == Some(c) || (open.is_none() && quotes.contains(c)) {
            open = open.xor(Some(c));
            word.extend(keeps_quotes.then_some(c));
        } else if open.is_none() && is_space(c) {
            words.push(std::mem::take(&mut word));
        } else {
            word.push(c);
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

fn is_space(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}

/// The words of a driver that takes a tab or a line end for a part of a word, if that differs.
pub(super) fn split_at_spaces(options: &str) -> Option<Vec<String>> {
    let words = || options.split(' ').filter(|word| !word.is_empty()).map(Into::into).collect();
    options.contains(|c| c != ' ' && is_space(c)).then(words)
}

/// The words in the order that the key has them: the [`quoted_words`], and then, if that differs, those
/// between any white space. Changing this changes keys.
pub(super) fn keyed_words(options: &str) -> Vec<&str> {
    let mut words = quoted_words(options);
    if words.iter().any(|word| word.split_ascii_whitespace().nth(1).is_some()) {
        words.extend(options.split_ascii_whitespace());
    }
    words
}

/// Splits at white space that is neither quoted nor escaped.
pub(super) fn quoted_words(options: &str) -> Vec<&str> {
    let (mut quote, mut is_escaped) = (None, false);
    let is_break = |c: char| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        match c {
            _ if was_escaped => {}
            '\\' => is_escaped = cfg!(unix),
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => return quote.is_none() && c.is_ascii_whitespace(),
        }
        false
    };
    options.split(is_break).filter(|word| !word.is_empty()).collect()
}

/// The value of such a word, with and without its quotes and backslashes.
pub(super) fn keyed_values(word: &str) -> Vec<String> {
    let mut like_a_shell = String::new();
    let mut characters = word.chars();
    while let Some(c) = characters.next() {
        match c {
            '\\' => like_a_shell.extend(characters.next()),
            '"' | '\'' => {}
            _ => like_a_shell.push(c),
        }
    }
    let mut values =
        vec![word.to_owned(), word.replace('"', ""), word.replace('\'', ""), like_a_shell];
    values.sort();
    values.dedup();
    values
}
