//! Patterns over slash-separated text: `*` within a segment, `**` for any number of segments.

pub fn matches(pattern: &str, text: &str) -> bool {
    let segment = |pattern: &str, text: &str| {
        wildcard(
            pattern.bytes(),
            text.bytes(),
            |byte| *byte == b'*',
            |a, b| a == b,
        )
    };
    wildcard(
        pattern.split('/'),
        text.split('/'),
        |part| *part == "**",
        |pattern, text| segment(pattern, text),
    )
}

/// Only the latest star is ever retried, so the time is at most the product of the lengths.
fn wildcard<I: Iterator + Clone>(
    mut pattern: I,
    mut text: I,
    is_star: impl Fn(&I::Item) -> bool,
    agree: impl Fn(&I::Item, &I::Item) -> bool,
) -> bool {
    let mut retry: Option<(I, I)> = None;
    loop {
        let wanted = pattern.next();
        if wanted.as_ref().is_some_and(&is_star) {
            if pattern.clone().next().is_none() {
                return true;
            }
            retry = Some((pattern.clone(), text.clone()));
            continue;
        }
        match (wanted, text.next()) {
            (None, None) => return true,
            (Some(wanted), Some(found)) if agree(&wanted, &found) => {}
            _ => {
                let Some((after_star, rest)) = &mut retry else {
                    return false;
                };
                if rest.next().is_none() {
                    return false;
                }
                (pattern, text) = (after_star.clone(), rest.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stays_in_its_segment_and_two_cross_them() {
        for (pattern, text, expected) in [
            ("/docs/**", "/docs", true),
            ("/docs/**", "/docs/a/b", true),
            ("/docs/**", "/docsx", false),
            ("/docs/*", "/docs/a/b", false),
            ("/*/*.git/info", "/a/b.git/info", true),
            ("/**/x/*.md", "/a/x/b/x/c.md", true),
            ("/**/x", "/a/x/b", false),
            ("/a", "/a/", false),
        ] {
            assert_eq!(matches(pattern, text), expected, "{pattern} on {text}");
        }
    }
}
