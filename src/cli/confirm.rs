//! Asks before a step that cannot be undone.

use std::io::{IsTerminal, Write, stderr, stdin};

use super::output::harmless;
use crate::error::{Error, Result};

/// `is_confirmed` is the flag `--yes`.
pub fn ask(question: &str, is_confirmed: bool) -> Result<()> {
    if is_confirmed {
        return Ok(());
    }
    if !stdin().is_terminal() || !stderr().is_terminal() {
        return Err(Error::usage("this cannot be undone, and there is no terminal to ask on")
            .with_hint("check the plan with --dry-run, and then pass --yes"));
    }
    let mut answer = String::new();
    write!(stderr(), "{} [y/N] ", harmless(question))
        .and_then(|()| stdin().read_line(&mut answer))
        .map_err(Error::from_cause)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::usage("nothing was changed").with_hint("answer yes to go on")),
    }
}
