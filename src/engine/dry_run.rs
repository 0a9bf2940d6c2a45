//! An engine that passes reads on, and records the statements of writes instead of running them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::{StreamExt, stream};

use crate::change::Time;
use crate::config::TableName;
use crate::engine::lock::lock;
use crate::engine::rows::reshaped;
use crate::engine::{ChangeWrite, Engine, Inspect, Inspection, Rows, Selection, Write, Written};
use crate::error::Result;
use crate::schema::{Column, Table, arrow_schema};

pub struct DryRun {
    real: Arc<dyn Engine>,
    explainer: Arc<dyn Engine>,
    recorded: Mutex<Recorded>,
}

#[derive(Default)]
struct Recorded {
    statements: Vec<String>,
    /// The columns that tables would have if the recorded writes had run.
    planned_columns: BTreeMap<TableName, Vec<Column>>,
    /// The tables whose change table would have gained a batch.
    planned_appends: BTreeSet<TableName>,
}

impl DryRun {
    pub fn new(real: Arc<dyn Engine>, explainer: Arc<dyn Engine>) -> Self {
        Self { real, explainer, recorded: Mutex::default() }
    }

    pub fn take_statements(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.recorded).statements)
    }
}

#[async_trait]
impl Engine for DryRun {
    async fn load(&self, name: &TableName) -> Result<Option<Vec<Column>>> {
        let planned = lock(&self.recorded).planned_columns.get(name).cloned();
        if planned.is_some() { Ok(planned) } else { self.real.load(name).await }
    }

    async fn tables(&self, database: Option<&str>) -> Result<Vec<TableName>> {
        self.real.tables(database).await
    }

    async fn write(&self, write: Write<'_>) -> Result<Written> {
        let altered = match write {
            Write::Create { name, columns, .. } | Write::AddColumns { name, columns } => {
                Some((name, columns))
            }
            Write::Comment { name, column, .. } => Some((name, std::slice::from_ref(column))),
            _ => None,
        };
        if let Some((name, altered)) = altered {
            let mut columns = self.load(name).await?.unwrap_or_default();
            for column in altered {
                match columns.iter_mut().find(|existing| existing.name == column.name) {
                    Some(existing) => *existing = column.clone(),
                    None => columns.push(column.clone()),
                }
            }
            lock(&self.recorded).planned_columns.insert(name.clone(), columns);
        }
        if let Write::Alter { table, .. } = write {
            lock(&self.recorded).planned_columns.insert(table.name.clone(), table.new_columns());
        }
        if let Write::AddFields { name, fields } = write {
            let mut columns = self.load(name).await?.unwrap_or_default();
            for field in fields {
                field.add_to(&mut columns);
            }
            lock(&self.recorded).planned_columns.insert(name.clone(), columns);
        }
        if let Write::Changes { table, write: ChangeWrite::Append { .. } } = write {
            lock(&self.recorded).planned_appends.insert(table.name.clone());
        }
        let statements = self.explain(write)?;
        lock(&self.recorded).statements.extend(statements);
        Ok(Written::default())
    }

    fn explain(&self, write: Write<'_>) -> Result<Vec<String>> {
        self.explainer.explain(write)
    }

    /// A table that is only planned is empty, and a column or field that is only planned is NULL.
    async fn read(&self, table: &Table, selection: Selection) -> Result<Rows> {
        let selection = Selection { read_only: true, ..selection };
        let name = selection.table_name(table);
        if !lock(&self.recorded).planned_columns.contains_key(&name) {
            return self.real.read(table, selection).await;
        }
        let Some(real) = self.real.load(&name).await? else {
            return Ok(stream::empty().boxed());
        };
        let wanted = selection.columns.clone().unwrap_or_else(|| selection.all_columns(table));
        let schema = arrow_schema(&wanted);
        let as_it_is = |column: &Column| real.iter().find(|it| it.name == column.name).cloned();
        let wanted = wanted.iter().filter_map(as_it_is).collect();
        let rows = self
            .real
            .read(
                &Table { columns: real, ..table.clone() },
                Selection { columns: Some(wanted), ..selection },
            )
            .await?;
        Ok(rows.map(move |batch| reshaped(&batch?, &schema)).boxed())
    }

    async fn inspect(&self, what: Inspect<'_>) -> Result<Inspection> {
        let name = what.subject();
        if matches!(what, Inspect::Batches(_))
            && lock(&self.recorded).planned_appends.contains(name)
        {
            let batches = self.real.inspect(what).await?.batches.unwrap_or_default();
            return Ok(Inspection {
                batches: Some(batches.after_append(None, Time::now())),
                ..Inspection::default()
            });
        }
        let is_planned = lock(&self.recorded).planned_columns.contains_key(name);
        if is_planned && self.real.load(name).await?.is_none() {
            return Ok(Inspection::default());
        }
        self.real.inspect(what).await
    }

    async fn cancel(&self) {
        self.real.cancel().await;
    }
}
