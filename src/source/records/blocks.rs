//! Reads a long input ahead in blocks of whole lines, and decodes them side by side.
//!
//! That is a guess, which holds for files with one record or event to a line. From the first block
//! that is not whole documents, or has a fatal fault, the blocks are only text for one walker.

use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;

use bytes::{Buf, Bytes};

use super::decoder::{Decoded, Decoder};
use super::walker::Walker;
use crate::source::text::Reader;

/// Small enough to stay in the processor's cache until it is parsed.
pub const BLOCK_BYTES: usize = 256 << 10;
/// More would only wait for the one thread that puts their records in order.
const MAX_WORKERS: usize = 4;

type Answer = io::Result<Block>;

#[derive(Default)]
struct Block {
    text: Bytes,
    records: Option<Vec<(Decoded, Bytes)>>,
    lines: usize,
    is_last: bool,
}

pub struct Blocks {
    /// In the input's order, each answered by the worker that read it.
    queue: Receiver<Receiver<Answer>>,
    is_guessing: Arc<AtomicBool>,
    /// What was received and is not used up.
    left: Answer,
    /// In the blocks whose records were handed out.
    pub lines: usize,
}

impl Blocks {
    pub fn new(text: Reader, decoder: &Decoder) -> Self {
        let workers = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_WORKERS);
        let (sender, queue) = mpsc::sync_channel(2 * workers);
        let cutter = Arc::new(Mutex::new(Cutter { text, rest: Vec::new(), queue: Some(sender) }));
        let is_guessing = Arc::new(AtomicBool::new(true));
        for _ in 0..workers {
            let (cutter, is_guessing, decoder) =
                (cutter.clone(), is_guessing.clone(), decoder.another());
            thread::spawn(move || {
                while let Some((read, answer)) = cutter.lock().ok().and_then(|mut it| it.next()) {
                    let decoder = is_guessing.load(Relaxed).then(|| decoder.another());
                    let _ = answer
                        .send(read.map(|(bytes, is_last)| Block::new(bytes, is_last, decoder)));
                }
            });
        }
        Self { queue, is_guessing, left: Ok(Block::default()), lines: 0 }
    }

    /// The last block is marked, so workers that died are not taken for the input's end.
    fn receive(&self) -> Answer {
        let answer = self.queue.recv().and_then(|answer| answer.recv());
        answer.unwrap_or_else(|_| Err(io::Error::other("a reading thread stopped unexpectedly")))
    }

    /// The next block's records. After `None`, the rest of the input is to be [`Read`].
    pub fn records(&mut self) -> Option<Vec<(Decoded, Bytes)>> {
        self.left = self.receive();
        let block = self.left.as_mut().ok();
        let records = block.and_then(|block| Some((block.records.take()?, block.lines)));
        self.is_guessing.store(records.is_some(), Relaxed);
        self.lines += records.as_ref().map_or(0, |(_, lines)| *lines);
        records.map(|(records, _)| records)
    }
}

impl Read for Blocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.left.as_ref().is_ok_and(|block| block.text.is_empty() && !block.is_last) {
            self.left = self.receive();
        }
        match &mut self.left {
            Ok(block) => (&mut block.text).reader().read(buffer),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
        }
    }
}

impl Block {
    fn new(bytes: Vec<u8>, is_last: bool, decoder: Option<Decoder>) -> Self {
        // The last one is left to the walker, which is to meet the end itself.
        let Some(decoder) = decoder.filter(|_| bytes.ends_with(b"\n") && !is_last) else {
            return Self { text: bytes.into(), is_last, ..Self::default() };
        };
        let lines = memchr::memchr_iter(b'\n', &bytes).count();
        let (text, records) = match String::from_utf8(bytes) {
            Ok(text) => Walker::all(text, decoder),
            Err(invalid) => (invalid.into_bytes().into(), None),
        };
        Self { text, records, lines, is_last }
    }
}

struct Cutter {
    text: Reader,
    /// The start of a line.
    rest: Vec<u8>,
    /// `None` once the input has ended.
    queue: Option<SyncSender<Receiver<Answer>>>,
}

/// A block's text, and whether it is the last.
type Cut = io::Result<(Vec<u8>, bool)>;

impl Cutter {
    /// The next block, and the way to answer in its place in the queue.
    fn next(&mut self) -> Option<(Cut, SyncSender<Answer>)> {
        let (answer, answered) = mpsc::sync_channel(1);
        self.queue.as_ref()?.send(answered).ok()?;
        let cut = self.cut();
        if !matches!(cut, Ok((_, false))) {
            self.queue = None;
        }
        Some((cut, answer))
    }

    fn cut(&mut self) -> Cut {
        let mut bytes = Vec::with_capacity(BLOCK_BYTES);
        bytes.append(&mut self.rest);
        let wanted = BLOCK_BYTES - bytes.len();
        let is_last = self.text.by_ref().take(wanted as u64).read_to_end(&mut bytes)? < wanted;
        if let Some(end) = memchr::memrchr(b'\n', &bytes).filter(|_| !is_last) {
            self.rest.extend(bytes.drain(end + 1..));
        }
        Ok((bytes, is_last))
    }
}
