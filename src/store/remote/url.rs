//! The store's URL. It may hold a password, so no message repeats it.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use url::{Position, Url};

/// A slip in the punctuation can put the password where we would show it.
pub(super) fn parse(url: &str) -> Result<Url, String> {
    let url = Url::parse(url).map_err(|error| format!("its URL cannot be read: {error}"))?;
    if !url.has_host() || url[Position::BeforePath..].contains('@') {
        return Err(
            "its URL is not scheme://[user:password@]host/...; percent-encode the password"
                .to_owned(),
        );
    }
    Ok(url)
}

/// The store's address without credentials or options.
pub(super) fn describe(url: &str) -> String {
    let Ok(url) = parse(url) else { return "the remote store".to_owned() };
    format!("{}://{}{}", url.scheme(), authority(&url), url.path())
}

pub(super) fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

pub(super) fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// The options that the parts of a URL stand for, and those of its query, which come first.
pub(super) fn with_query(
    url: &Url,
    options: impl IntoIterator<Item = (&'static str, String)>,
) -> BTreeMap<String, String> {
    let given = options.into_iter().filter(|(_, value)| !value.is_empty());
    given
        .map(|(name, value)| (name.to_owned(), value))
        .chain(url.query_pairs().into_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_is_shown_even_from_a_mistyped_url() {
        let url = "rediss://me:secret@cache.example:6380/2/farm/a?password=secret";
        assert_eq!(describe(url), "rediss://cache.example:6380/2/farm/a");
        for url in [
            "redis:/:secret@host",
            "redis:me:secret@host",
            "redis://me:123/secret@host",
            "redis://me:1#secret@host",
        ] {
            assert_eq!(describe(url), "the remote store");
            assert!(!parse(url).unwrap_err().contains("secret"));
        }
    }
}
