//! The CSV of `--changes`: each key with its flag and the columns that differ.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;

use super::rows::csv_field;
use crate::change::Value;
use crate::change::verdict::Verdict;
use crate::config::Location;
use crate::error::{Error, Result};
use crate::jobs::snapshot::Listing;
use crate::source::Input;
use crate::source::copy::Source;
use crate::store::local::temporary_file;

/// The file is replaced only by a whole list.
pub struct ChangesFile {
    path: PathBuf,
    draft: csv::Writer<File>,
    has_header: bool,
}

impl ChangesFile {
    pub fn new(path: PathBuf, source: &Source) -> Result<Self> {
        let refuse = |cause: String| {
            Error::usage(cause).at(path.display()).with_hint("give --changes another path")
        };
        let absolute = std::path::absolute(&path).map_err(|error| refuse(error.to_string()))?;
        // Found out now, not after hours of comparing.
        let folder = absolute
            .parent()
            .unwrap_or(&absolute)
            .canonicalize()
            .map_err(|error| refuse(error.to_string()))?;
        if let Source::Files(Input::At(Location::Local(source))) = source
            && let Ok(source) = source.canonicalize()
            && path.canonicalize().unwrap_or(folder).starts_with(source)
        {
            return Err(refuse(
                "it would overwrite a file of the copy, or be read as part of the copy".to_owned(),
            ));
        }
        Ok(Self { path, draft: csv::Writer::from_writer(temporary_file()?), has_header: false })
    }

    fn line(&mut self, flag: &str, key: &[Value], columns: &str) -> io::Result<()> {
        let (flag, columns) = (Value::from(flag), Value::from(columns));
        for value in [&flag].into_iter().chain(key).chain([&columns]) {
            self.draft.write_field(csv_field(value).as_bytes())?;
        }
        Ok(self.draft.write_record(None::<&[u8]>)?)
    }

    fn header(&mut self, names: &[String]) -> io::Result<()> {
        if std::mem::replace(&mut self.has_header, true) {
            return Ok(());
        }
        self.line(
            "flag",
            &names.iter().map(|name| name.as_str().into()).collect::<Vec<_>>(),
            "columns",
        )
    }

    fn publish(&mut self) -> io::Result<()> {
        self.draft.flush()?;
        let mut draft = self.draft.get_ref();
        draft.rewind()?;
        io::copy(&mut draft, &mut File::create(&self.path)?).map(drop)
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::from_cause(error)
            .at(self.path.display())
            .with_hint("give --changes a path that can be written")
    }
}

impl Listing for ChangesFile {
    fn add(
        &mut self,
        names: &[String],
        verdict: Verdict,
        key: &[Value],
        differing: &[&str],
    ) -> Result<()> {
        let written =
            self.header(names).and_then(|()| self.line(verdict.flag(), key, &differing.join(" ")));
        written.map_err(|error| self.failed(error))
    }

    fn finish(&mut self, names: &[String]) -> Result<()> {
        self.header(names).and_then(|()| self.publish()).map_err(|error| self.failed(error))
    }
}
