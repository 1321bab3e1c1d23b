//! Showing text that a sandbox may have chosen, and knowing a credential in it.

use std::borrow::Cow;

/// The shape of the well-known kinds of credential, as a regular expression with no group.
pub const TOKEN: &str = r"\b(?:sk-|sk_live_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|(?:npm|hf)_[A-Za-z0-9]{8}|pypi-Ag|AIza|AKIA|eyJ)[\w.-]{16,}";

/// Control characters, and those that reorder a line or hide in it.
pub fn is_active(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e0fff}')
}

/// With each active character as `escaped` writes it.
pub fn escape(raw: &str, escaped: impl Fn(char) -> String) -> Cow<'_, str> {
    if !raw.contains(is_active) {
        return raw.into();
    }
    let write = |letter| match is_active(letter) {
        true => escaped(letter),
        false => letter.into(),
    };
    raw.chars().map(write).collect()
}

/// Safe to show on one line.
pub fn one_line(raw: &str) -> Cow<'_, str> {
    escape(raw, |letter| letter.escape_default().to_string())
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_steers_or_hides_is_spelt_out() {
        let shown = super::one_line("é\x1b[2J\n\u{61c}\u{200b}\u{202e}");
        assert_eq!(shown, r"é\u{1b}[2J\n\u{61c}\u{200b}\u{202e}");
    }
}
