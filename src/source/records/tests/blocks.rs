use itertools::Itertools;

use super::*;
use crate::change::Rejected;
use crate::source::records::blocks::{BLOCK_BYTES, Blocks};
use crate::source::records::decoder::Decoder;

/// Three blocks' worth, in which the attributes and their order keep changing.
fn lines() -> Vec<Vec<u8>> {
    let line = |sequence: u64| {
        let note = json!({"S": "é📦".repeat(sequence as usize % 200)});
        let image = match sequence % 7 {
            0 => json!({"a": note, "b": {"N": "1"}}),
            1 => json!({"a": {"L": [note]}}),
            _ => json!({"b": note}),
        };
        with(record("INSERT", sequence), "NewImage", image).to_string().into_bytes()
    };
    let lines = (0..1_000).map(line).collect_vec();
    assert!(lines.concat().len() > 3 * BLOCK_BYTES);
    lines
}

#[test]
fn a_record_to_a_line_is_decoded_in_blocks() {
    let text = Box::new(io::Cursor::new(lines().join(&b'\n')));
    let mut blocks = Blocks::new(text, &Decoder::default());
    let decoded = std::iter::from_fn(|| blocks.records()).flatten().collect_vec();
    assert!(decoded.len() > 800, "{}", decoded.len());
    assert!(decoded.iter().zip(lines()).all(|((_, json), line)| *json == line));
}

#[test]
fn blocks_give_what_one_walker_gives_whatever_interrupts_them() {
    let good = record("REMOVE", 1);
    let payload =
        json!({"DDBStreamBatchInfo": {}, "payload": json!({"Records": [good]}).to_string()});
    let oddities = [
        format!("{good:#}").into_bytes(),
        format!("[{}]", vec![good.to_string(); 2_000].join(",\n")).into_bytes(),
        format!("\u{feff}{payload}\r").into_bytes(),
        format!("{{\"Records\":[],\"pad\":\"{}\"}}", "x".repeat(2 * BLOCK_BYTES)).into_bytes(),
        vec![b'\n'; 2 * BLOCK_BYTES],
        b"{\"no\": \"record\"}".to_vec(),
        b"{\"eventName\": \"REMOVE\", \"a\": \"\xff\"}".to_vec(),
        b"{\"broken\": }".to_vec(),
        b"{\"open\": [".to_vec(),
        b"text".to_vec(),
    ];
    let lines = lines();
    let mut lengths =
        lines.iter().scan(0, |sum, line| Some(*sum + line.len() + 1).inspect(|it| *sum = *it));
    let second_block = lengths.position(|length| length > BLOCK_BYTES).unwrap();
    for (oddity, at) in oddities.iter().cartesian_product([0, second_block, 500, 1_000]) {
        let text = [&lines[..at], std::slice::from_ref(oddity), &lines[at..]].concat().join(&b'\n');
        let alone = RecordReader::new("in.json".into(), Box::new(io::Cursor::new(text.clone())));
        let [alone, in_blocks] = [entries(alone, &Progress::default()), read(text)].map(|read| {
            let parts = |entry| match entry {
                Ok(change) => (Ok((content(&change), change.position)), change.record),
                Err(Rejected { record, reason }) => (Err(reason), record),
            };
            let entries = read.map_err(|error| error.to_string())?.into_iter().map(parts);
            Ok::<_, String>(entries.map(|(parts, it)| (parts, it.number, it.json)).collect_vec())
        });
        assert!(alone == in_blocks, "at {at}: {:?}, {:?}", alone.err(), in_blocks.err());
    }
}

#[test]
fn an_input_that_fails_midway_is_an_error() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk is gone"))
        }
    }
    let text = io::Cursor::new(lines().join(&b'\n')).chain(Failing);
    let error = read_from(text, &Progress::default()).unwrap_err();
    assert!(error.to_string().contains("the disk is gone"), "{error}");
}
