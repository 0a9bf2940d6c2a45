//! Settings, and the tables that they describe, as the library's users open and write them.

use std::sync::Arc;

use serde::Serialize;

use super::Record;
use crate::config::{EngineKind, Options};
use crate::error::Result;
use crate::sink::{self, Context, Setup};
use crate::target::{Secret, SourceFacts, Transform};

/// The settings of a [`Sink`]. They have the command line's defaults.
///
/// ```
/// let config = dynaberg::Config::from_toml(
///     r#"
///     warehouse = "s3://lake/warehouse"
///
///     [[target]]
///     table = "shop.orders"
///     mode = "scd2"
///     hash = ["email"]
///     "#,
/// )?
/// .with_hash_secret("from your secret store");
/// # Ok::<(), dynaberg::Error>(())
/// ```
#[derive(Clone)]
pub struct Config(Setup);

impl Config {
    /// From the text of a `dynaberg.toml`. Of our variables, only `DYNABERG_HASH_SECRET` is read.
    pub fn from_toml(text: &str) -> Result<Self> {
        let file = Options::from_toml(text)?;
        Ok(Self(Setup { file, ..Setup::new(Options::default(), EngineKind::Native) }))
    }

    /// From the `DYNABERG_*` variables, and the file that `DYNABERG_CONFIG` names.
    pub fn from_env() -> Result<Self> {
        Ok(Self(Setup::from_variables(EngineKind::Native)?))
    }

    /// Sets the secret of `hash`, in place of `DYNABERG_HASH_SECRET`. It has at least 16 bytes.
    pub fn with_hash_secret(self, secret: &str) -> Self {
        Self(Setup { secret: Secret::new(secret), ..self.0 })
    }

    /// Runs `transform` on each image before it is routed.
    pub fn with_transform(self, transform: impl Transform) -> Self {
        Self(Setup { transform: Some(Arc::new(transform)), ..self.0 })
    }
}

/// Writes changes to the tables of a [`Config`]. It needs a Tokio runtime, and tasks can share it.
///
/// It does no maintenance: run `dynaberg maintain` on a schedule.
#[derive(Clone)]
pub struct Sink(Context);

impl Sink {
    /// Checks the settings. Tables are created when their first changes arrive.
    pub async fn open(config: Config) -> Result<Self> {
        Context::open(config.0).await.map(Self)
    }

    /// Applies the records to every target, and retries conflicts and short outages.
    ///
    /// When it returns `Ok`, every record is durable: in its tables, in the pending log under
    /// buffered delivery, or as a dead letter. Only then move your checkpoint. After an error, a
    /// crash or a dropped future, call it again with the same records; none is applied twice.
    pub async fn apply(&self, records: impl IntoIterator<Item = Record>) -> Result<Report> {
        let entries = records.into_iter().map(super::change::entry).collect();
        let mut sink = sink::Sink::new(&self.0, SourceFacts::default(), None);
        sink.apply(entries, self.0.settings.delivery, |_| {}).await?;
        Ok(Report(sink.report()))
    }
}

/// What one [`Sink::apply`] did. It serializes as the `records`, `matched_no_target` and `tables`
/// of `replay --json`.
#[derive(Debug, Clone, Serialize)]
pub struct Report(sink::Report);

impl Report {
    /// How many records it was given.
    pub fn records(&self) -> u64 {
        self.0.records
    }

    /// Records whose item no target takes, so that it is stored nowhere. A catch-all takes them.
    pub fn matched_no_target(&self) -> u64 {
        self.0.matched_no_target
    }

    /// Rows inserted, updated or deleted, over all tables.
    pub fn rows_written(&self) -> u64 {
        self.0.tables.iter().map(|table| table.rows_written).sum()
    }

    /// Records that were set aside for `dynaberg redrive`, over all tables.
    pub fn dead_letters(&self) -> u64 {
        self.0.dead_letters()
    }

    /// Values that were kept in `_cdc_rescued`, because no column holds them exactly.
    pub fn rescued_values(&self) -> u64 {
        self.0.tables.iter().map(|table| table.rescued.values).sum()
    }

    /// Values that the `round` setting rounded to fit their columns.
    pub fn rounded_values(&self) -> u64 {
        self.0.tables.iter().map(|table| table.rounded.values).sum()
    }

    /// What a person should hear of, such as a rule that changed. Each starts with its table.
    pub fn warnings(&self) -> Vec<String> {
        let tables = self.0.tables.iter().filter_map(|it| Some((it.table.as_ref()?, &it.warnings)));
        tables.flat_map(|(table, all)| all.iter().map(move |it| format!("{table}: {it}"))).collect()
    }
}
