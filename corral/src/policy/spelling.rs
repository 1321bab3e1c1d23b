//! Guessing what a misspelt word was meant to be.

/// A question and a space, or nothing if no word is close.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed: String = typed.to_lowercase().chars().take(64).collect();
    let distances = known
        .into_iter()
        .map(|word| (strsim::damerau_levenshtein(&typed, word), word));
    let closest = distances
        .min()
        .filter(|(distance, word)| *distance <= word.len().div_ceil(3));
    closest
        .map(|(_, word)| format!("Did you mean `{word}`? "))
        .unwrap_or_default()
}
