//! Which of a target's rules a record has yet to pass, by where it comes from.

use super::Privacy;
use crate::config::{Definition, Selection};
use crate::error::{Error, Result};

/// What is still to be done to a record.
#[derive(Debug, Clone, Copy)]
pub(super) struct Steps {
    pub sources: bool,
    pub matches: Match,
    /// Whether a change that `effective_time` has dated is dated again.
    pub dates: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Match {
    Apply,
    Skip,
    /// The record is concealed already, so a hidden attribute cannot be matched.
    UnlessHidden,
}

impl Steps {
    pub const FOR_THE_SOURCE: Self = Self { sources: true, matches: Match::Apply, dates: true };
    pub const FOR_ITS_OWN_LOG: Self = Self { sources: false, matches: Match::Skip, dates: false };
    /// For a log whose table has no definition.
    pub const FOR_AN_UNKNOWN_LOG: Self =
        Self { sources: true, matches: Match::UnlessHidden, dates: false };

    /// Another table's log has been routed by that table's rules. Only those that differ apply again.
    pub fn for_log(
        own: &Definition,
        privacy: &Privacy,
        logged: Option<&Definition>,
    ) -> Result<Self> {
        let Some(logged) = logged else {
            return Ok(Self::FOR_AN_UNKNOWN_LOG);
        };
        let concealed = Privacy::new(logged, None);
        let is_hashed_here =
            |path: &&String| privacy.lists(path, true) || privacy.lists(path, false);
        let unhashed = logged.hash.iter().find(|path| !is_hashed_here(path));
        if let Some(path) = unhashed {
            return Err(Error::usage(format!(
                "the log holds {path} hashed, and this table does not"
            ))
            .with_hint("list it under hash, or rebuild into a new table with --table"));
        }
        if !logged.hash.is_empty() && own.secret_fingerprint != logged.secret_fingerprint {
            return Err(Error::usage("the log was hashed with another secret than this table")
                .with_hint("rebuild into a new table with --table, and with the log's secret"));
        }
        let matches = own.selection() != logged.selection();
        let hidden = hidden_attribute(&own.selection(), &concealed);
        if let Some(name) = hidden.filter(|_| matches) {
            return Err(Error::usage(format!(
                "match names {name}, which is hashed or excluded in the log"
            ))
            .with_hint("keep the match of the log's own table, or load this one from the source"));
        }
        Ok(Self {
            sources: own.sources != logged.sources,
            matches: if matches { Match::Apply } else { Match::Skip },
            dates: own.effective_time != logged.effective_time,
        })
    }
}

pub(super) fn hidden_attribute(selection: &Selection, privacy: &Privacy) -> Option<String> {
    selection.attributes().into_iter().find(|name| privacy.concealment(name).is_some())
}
