//! Walks one input through its documents, events and arrays, a record at a time.

use std::io;
use std::sync::Arc;

use super::decoder::{Decoded, Decoder, Found, NO_RECORD, Within};
use super::draft::{Draft, Place};
use super::fields::names_records;
use super::{Order, refusal};
use crate::change::{Change, Entry, Record, Rejected};
use crate::error::{Error, Result};
use crate::source::json::JsonStream;
use crate::source::text::Reader;

/// Arrays and events around a record. An array of events has three.
const MAX_ENVELOPES: usize = 16;

#[derive(Debug)]
pub struct Delivered {
    /// What names the record in `batchItemFailures`.
    pub identifier: Option<String>,
    pub entry: Entry,
}

/// What the stream stands inside.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Envelope {
    Array {
        is_begun: bool,
    },
    /// An object, after the member that held its records.
    Event,
}

pub struct RecordReader {
    origin: Arc<str>,
    stream: JsonStream,
    envelopes: Vec<Envelope>,
    /// The file itself, while `stream` is the payload of an on-failure record in it.
    outer: Option<(JsonStream, Vec<Envelope>)>,
    decoder: Decoder,
    /// For records that name none.
    table: Option<Arc<str>>,
    has_json: bool,
    count: u64,
}

impl RecordReader {
    pub fn new(origin: Arc<str>, text: Reader) -> Self {
        Self {
            origin,
            stream: JsonStream::new(text),
            envelopes: Vec::new(),
            outer: None,
            decoder: Decoder::default(),
            table: None,
            has_json: false,
            count: 0,
        }
    }

    pub fn with_identifiers(mut self) -> Self {
        self.decoder.keeps_identifiers = true;
        self
    }

    /// Adds what the manifest of an incremental export says.
    pub fn of_export(mut self, table: Option<Arc<str>>, has_old_images: bool) -> Self {
        (self.table, self.decoder.has_old_images) = (table, has_old_images);
        self
    }

    /// Records so far, understood or not.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether there has been nothing but white space.
    pub fn is_blank(&self) -> bool {
        !self.has_json
    }

    /// An error ends the input.
    pub fn next(&mut self, order: &mut Order) -> Result<Option<Delivered>> {
        let Some(decoded) = self.next_decoded().map_err(|error| self.placed(error))? else {
            return Ok(None);
        };
        self.count += 1;
        let record = Record {
            origin: self.origin.clone(),
            number: self.count,
            source_table: decoded.table.or_else(|| self.table.clone()),
            json: decoded.inner.unwrap_or_else(|| self.stream.last_bytes()),
            hashed: decoded.hashed,
            untyped: decoded.untyped,
        };
        // Only Pipes sends a bare array.
        let is_from_pipes = self.envelopes.len() == 1;
        let identifier = decoded.event_id.filter(|_| is_from_pipes).or(decoded.sequence_number);
        let entry = match decoded.draft {
            Ok(Draft { op, key, new, old, place }) => {
                let position = match place {
                    Place::Known(position) => Some(position),
                    Place::Stream { time, sequence } => {
                        order.position(&record, &key, time, sequence.as_deref())
                    }
                };
                match position {
                    Some(position) => Ok(Change { op, key, position, new, old, record }),
                    None => Err(Rejected { record, reason: "it has no place in the order".into() }),
                }
            }
            Err(reason) => Err(Rejected { record, reason }),
        };
        Ok(Some(Delivered { identifier, entry }))
    }

    fn placed(&self, error: Error) -> Error {
        let error = if self.outer.is_some() { error.at("in the payload") } else { error };
        match self.has_json {
            true => error.at(format_args!("{}, record {}", self.origin, self.count + 1)),
            false => error.at(&self.origin),
        }
    }

    fn next_decoded(&mut self) -> Result<Option<Decoded>> {
        while self.seek_value()? {
            if self.stream.eat(b'[')? {
                self.enter(Envelope::Array { is_begun: false })?;
                continue;
            }
            match self.stream.parse(|cursor| self.decoder.value(cursor, Within::Input))?? {
                Found::Records => self.enter_records()?,
                // Alone it is the wrong file; among records it is one bad record.
                Found::Other if self.count == 0 => return Err(refusal::no_record()),
                Found::Other => return Ok(Some(Decoded::new(Err(NO_RECORD.into())))),
                _ if !self.stream.last_is_utf8() => {
                    return self.decoder.wrapped(self.stream.last_bytes(), Within::Input).map(Some);
                }
                Found::Record(decoded) => return Ok(Some(decoded)),
                Found::Payload(_) if self.outer.is_some() => return Err(refusal::no_record()),
                Found::Payload(event) => {
                    let payload = JsonStream::new(Box::new(io::Cursor::new(event)));
                    let file = std::mem::replace(&mut self.stream, payload);
                    self.outer = Some((file, std::mem::take(&mut self.envelopes)));
                }
            }
        }
        Ok(None)
    }

    /// Passes punctuation and envelopes' other members. False at the end of the input.
    fn seek_value(&mut self) -> Result<bool> {
        loop {
            let has_more = match self.envelopes.last_mut() {
                Some(Envelope::Array { is_begun: true }) => self.stream.more(b']')?,
                Some(Envelope::Array { is_begun }) => {
                    *is_begun = true;
                    !self.stream.eat(b']')?
                }
                Some(Envelope::Event) if self.stream.more(b'}')? => {
                    self.pass_member()?;
                    continue;
                }
                Some(Envelope::Event) => false,
                None => match self.stream.peek()? {
                    Some(b'{' | b'[') => {
                        self.has_json = true;
                        true
                    }
                    Some(_) if self.has_json => return Err(self.stream.unexpected("`{` or `[`")),
                    Some(_) => return Err(refusal::not_json()),
                    None => match self.outer.take() {
                        Some(file) => {
                            (self.stream, self.envelopes) = file;
                            continue;
                        }
                        None => return Ok(false),
                    },
                },
            };
            if has_more {
                return Ok(true);
            }
            self.envelopes.pop();
        }
    }

    fn pass_member(&mut self) -> Result<()> {
        if self.stream.peek()? != Some(b'"') {
            return Err(self.stream.unexpected("a name in double quotes"));
        }
        let is_records = self.stream.parse(|cursor| Some(names_records(&cursor.string()?)))?;
        if !self.stream.eat(b':')? {
            return Err(self.stream.unexpected("`:`"));
        }
        if is_records && self.stream.eat(b'[')? {
            return self.enter(Envelope::Array { is_begun: false });
        }
        self.stream.parse(|cursor| cursor.raw().map(drop))
    }

    /// The array itself is the next value.
    fn enter_records(&mut self) -> Result<()> {
        self.enter(Envelope::Event)?;
        self.stream.eat(b'[')?;
        self.enter(Envelope::Array { is_begun: false })
    }

    fn enter(&mut self, envelope: Envelope) -> Result<()> {
        if self.envelopes.len() == MAX_ENVELOPES {
            let cause = format!("arrays and events are nested more than {MAX_ENVELOPES} deep");
            return Err(Error::input(cause).next("give the records as one array, or one to a line"));
        }
        self.envelopes.push(envelope);
        Ok(())
    }
}
