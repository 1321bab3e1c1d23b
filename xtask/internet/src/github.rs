//! As much of GitHub's GraphQL API as `gh` needs to list, open and comment on pull requests.

use anyhow::Result;
use serde_json::{Value, json};

use crate::message::{self, JSON, Request, Response, reply};
use crate::witness;

const PULL_REQUEST: &str = "https://github.com/lab/project/pull/1";

pub async fn graphql(request: Request) -> Result<Response> {
    let request: Value = serde_json::from_slice(&message::body(request).await?)?;
    let query = request["query"].as_str().unwrap_or_default();
    let mut words = query.split(|letter: char| !letter.is_alphanumeric());
    let operation = words.find(|word| ["query", "mutation"].contains(word));
    let name = words.next().unwrap_or_default();
    witness::record(&format!("graphql {} {name}", operation.unwrap_or("query")));

    let pull_request = json!({
        "id": "PR_1", "number": 1, "title": "The first change", "state": "OPEN",
        "url": PULL_REQUEST, "headRefName": "first", "createdAt": "2025-01-01T00:00:00Z",
    });
    let data = match name {
        "PullRequestCreate" => json!({"createPullRequest": {"pullRequest": pull_request}}),
        "CommentCreate" => json!({"addComment": {"commentEdge": {"node": {"url": PULL_REQUEST}}}}),
        _ => json!({"repository": {
            "id": "R_1", "name": "project", "owner": {"login": "lab"},
            "viewerPermission": "WRITE", "defaultBranchRef": {"name": "main"},
            "pullRequest": pull_request,
            "pullRequests": {"totalCount": 1, "nodes": [pull_request]},
        }}),
    };
    reply(200, JSON, json!({ "data": data }).to_string())
}
