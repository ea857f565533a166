//! Telling by its name whether a field holds a credential.

/// A field's name without its case and punctuation, so that `API-Key` is `api_key`.
pub(crate) fn plain(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// Whether a header or query parameter of this name says who is asking.
pub(crate) fn names_credential(name: &str) -> bool {
    let name = plain(name);
    "key token secret password signature sig hmac auth authorization cookie credential credentials"
        .split(' ')
        .any(|ending| name.ends_with(ending))
}
