//! Telling GitHub's GraphQL reads from its writes.

use apollo_parser::{
    Parser,
    cst::{Definition, Selection},
};
use serde::Deserialize;

use crate::policy::Refusal;

const PULL_REQUESTS: [&str; 4] = [
    "createPullRequest",
    "addComment",
    "addPullRequestReviewComment",
    "addPullRequestReviewThreadReply",
];
const MAX_DEPTH: usize = 100;
const MAX_TOKENS: usize = 100_000;

pub fn refuse_writes(body: &[u8], may_write_pull_requests: bool) -> Result<(), Refusal> {
    // A second `query` is an error, so the server cannot pick another.
    #[derive(Deserialize)]
    struct Posted {
        query: String,
    }
    let unreadable = || Refusal::new("the body is not one valid GraphQL request");
    let posted: Posted = serde_json::from_slice(body)
        .ok()
        .filter(|_| body.trim_ascii_start().starts_with(b"{"))
        .ok_or_else(unreadable)?;
    // Parsers disagree on whether a lone carriage return ends a comment.
    if posted.query.contains('#') && posted.query.replace("\r\n", "").contains('\r') {
        return Err(unreadable());
    }
    let tree = Parser::new(&posted.query)
        .recursion_limit(MAX_DEPTH)
        .token_limit(MAX_TOKENS)
        .parse();
    if tree.errors().next().is_some() {
        return Err(unreadable());
    }
    let mut needs_pull_requests = false;
    for definition in tree.document().definitions() {
        let operation = match definition {
            Definition::OperationDefinition(operation) => operation,
            Definition::FragmentDefinition(_) => continue,
            _ => return Err(unreadable()),
        };
        if operation
            .operation_type()
            .is_none_or(|kind| kind.query_token().is_some())
        {
            continue;
        }
        let is_about_pull_requests = |selection| match selection {
            Selection::Field(field) => field
                .name()
                .is_some_and(|name| PULL_REQUESTS.contains(&name.text().as_str())),
            _ => false,
        };
        if !operation
            .selection_set()
            .is_some_and(|set| set.selections().all(is_about_pull_requests))
        {
            return Err(Refusal::allowed_by(
                "this GraphQL mutation writes to GitHub",
                "@github-write",
                "",
            ));
        }
        needs_pull_requests = true;
    }
    if needs_pull_requests && !may_write_pull_requests {
        return Err(Refusal::allowed_by(
            "this opens or comments on a pull request",
            "@github-pr",
            "",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_document_needs_the_group_of_its_widest_operation() {
        for (query, group) in [
            ("{ viewer { login } }", None),
            (
                "query mutation { a(text: \"mutation { x }\") } # mutation",
                None,
            ),
            (
                "mutation { createPullRequest(input: {}) { id } }",
                Some("@github-pr"),
            ),
            (
                "query A { a } mutation B { deleteRef { id } }",
                Some("@github-write"),
            ),
            (
                "mutation { addComment: deleteRef { id } }",
                Some("@github-write"),
            ),
            (
                "mutation { ...F } fragment F on Mutation { deleteRef { id } }",
                Some("@github-write"),
            ),
        ] {
            let body = serde_json::json!({ "query": query }).to_string();
            let remedy = refuse_writes(body.as_bytes(), false)
                .err()
                .map(|refusal| refusal.remedy.unwrap());
            assert_eq!(
                remedy,
                group.map(|group| format!("corral allow {group}")),
                "{query}"
            );
            assert_eq!(
                refuse_writes(body.as_bytes(), true).is_ok(),
                group != Some("@github-write"),
                "{query}"
            );
        }
        for body in [
            r#"{"query":"{a}","query":"mutation{b}"}"#,
            r#"["{a}"]"#,
            r#"{"query":"{"}"#,
            "query=%7Ba%7D",
        ] {
            assert!(refuse_writes(body.as_bytes(), true).is_err(), "{body}");
        }
    }
}
