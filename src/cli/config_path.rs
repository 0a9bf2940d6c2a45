//! Where `init` and `discover` write their config.

use std::path::PathBuf;

use super::output;
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct ConfigPath {
    /// The config file to write [default: dynaberg.toml]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long)]
    force: bool,
}

impl ConfigPath {
    /// The file to write, unless there is a `reason_not_to`.
    pub fn checked(&self, reason_not_to: Option<&str>) -> Result<Option<PathBuf>> {
        let path = self.output.clone().unwrap_or_else(|| "dynaberg.toml".into());
        let shown = path.display();
        if let Some(reason) = reason_not_to {
            if self.output.is_some() {
                output::note("warning", format!("{shown} is not written, because {reason}"));
            }
            return Ok(None);
        }
        if path.exists() && !self.force {
            return Err(Error::usage(format!("{shown} exists"))
                .with_hint(format!("use it with --config {shown}, or replace it with --force")));
        }
        Ok(Some(path))
    }
}
