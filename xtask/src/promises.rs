//! Ties the table of promises in `SECURITY.md` to the tests that ran.

use anyhow::{Result, ensure};

/// Each test's name, and whether it passed.
#[derive(Default)]
pub struct Results(Vec<(String, bool)>);

impl Results {
    /// Takes a line of the test harness's output.
    pub fn record(&mut self, line: &str) {
        if let Some((name, verdict)) = line
            .strip_prefix("test ")
            .and_then(|l| l.split_once(" ... "))
        {
            self.0.push((name.to_owned(), verdict == "ok"));
        }
    }

    pub fn any_passed(&self) -> bool {
        self.0.iter().any(|(_, passed)| *passed)
    }

    /// A name stands for all tests whose path contains it, such as the one for each engine.
    fn fault(&self, name: &str) -> Option<&'static str> {
        let part = format!("::{name}::");
        let named: Vec<_> = self
            .0
            .iter()
            .filter(|t| format!("::{}::", t.0).contains(&part))
            .collect();
        if named.is_empty() {
            Some("does not exist")
        } else {
            named
                .iter()
                .any(|(_, passed)| !passed)
                .then_some("did not run")
        }
    }
}

/// Returns the number of promises. A promise is a table row that starts with an id such as `P1`,
/// and names its tests as `module::test` in the last column.
pub fn check(document: &str, results: &Results) -> Result<usize> {
    let (mut count, mut faults) = (0, Vec::new());
    for row in document
        .lines()
        .map(str::trim)
        .filter(|line| line.starts_with('|'))
    {
        let cells: Vec<_> = row.trim_matches('|').split('|').collect();
        let id = cells[0].trim_matches([' ', '*']);
        if !is_id(id) {
            continue;
        }
        count += 1;
        let quoted = cells[cells.len() - 1].split('`').skip(1).step_by(2);
        let names: Vec<_> = quoted.filter(|text| text.contains("::")).collect();
        if names.is_empty() {
            faults.push(format!("{id} names no test"));
        }
        for name in names {
            faults.extend(
                results
                    .fault(name)
                    .map(|fault| format!("{id}: `{name}` {fault}")),
            );
        }
    }
    ensure!(count > 0, "SECURITY.md has no table of promises");
    ensure!(
        faults.is_empty(),
        "SECURITY.md has untested promises:\n  {}",
        faults.join("\n  ")
    );
    Ok(count)
}

fn is_id(cell: &str) -> bool {
    let number = cell.trim_start_matches(|c: char| c.is_ascii_uppercase());
    number != cell && number.starts_with(|c: char| c.is_ascii_digit()) && !number.contains(' ')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_row(tests: &str) -> Result<usize, String> {
        let mut results = Results::default();
        results.record("test net::udp::podman ... ok");
        results.record("test net::udp::docker ... ok");
        results.record("test net::flood::podman ... ok");
        results.record("test net::flood::docker ... ignored, slow");
        let table = format!("| Id | Promise | Tests |\n|-|-|-|\n| P1 | No `a::b` | {tests} |\n");
        check(&table, &results).map_err(|error| error.to_string())
    }

    #[test]
    fn a_promise_needs_tests_that_exist_and_ran_on_every_engine() {
        assert_eq!(check_row("`net::udp`"), Ok(1));
        assert!(
            check_row("`net::udp`, `net::ud`")
                .unwrap_err()
                .contains("`net::ud` does not exist")
        );
        assert!(
            check_row("`net::flood`")
                .unwrap_err()
                .contains("P1: `net::flood` did not run")
        );
        assert!(
            check_row("by hand")
                .unwrap_err()
                .contains("P1 names no test")
        );
    }

    #[test]
    fn a_document_without_promises_fails() {
        assert!(check("# Security\n", &Results::default()).is_err());
    }
}
