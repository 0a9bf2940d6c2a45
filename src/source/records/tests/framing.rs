use itertools::Itertools;
use rand::prelude::*;

use super::*;
use crate::source::json::{JsonStream, MAX_VALUE_BYTES};
use crate::source::{write_change, write_dead_letter};

/// More than one read of the stream takes.
const PAST_ONE_READ: usize = 256 << 10;

#[test]
fn broken_json_is_fatal_and_names_the_place() {
    let good = record("REMOVE", 1);
    for (tail, expected) in [
        (" {\"a\": 1,}]", "record 3: broken JSON: key must be a string at line 3, column 10"),
        (" {\"a\":\n \"b", "record 3: the JSON ends too soon at line 4, column 4"),
        ("{\"a\": 'b'}]", "record 3: broken JSON: expected value at line 3, column 7"),
        ("]", "record 3: broken JSON: expected value at line 3, column 1"),
        ("{} {}]", "record 4: broken JSON: expected `,` or `]` at line 3, column 4"),
        ("{}] x", "record 4: broken JSON: expected `{` or `[` at line 3, column 5"),
    ] {
        let message = refusal(format!("[{good},\n{good},\n{tail}"));
        assert!(message.starts_with(&format!("in.json, {expected};")), "{message}");
    }
}

#[test]
fn the_place_is_right_far_into_a_file() {
    let line = record("REMOVE", 1).to_string();
    let message = refusal(format!("{}{}!", format!("{line}\n").repeat(2_000), line.repeat(2_000)));
    assert!(message.contains("record 4001"), "{message}");
    assert!(message.contains(&format!("line 2001, column {}", line.len() * 2_000 + 1)));
}

#[test]
fn an_event_cut_anywhere_is_never_a_success() {
    let event = format!(r#"{{"a":1,"Records":[{}],"b":-1.5e3}}"#, story("AA==")[0]);
    for length in 1..event.len() {
        assert!(refusal(&event.as_bytes()[..length]).starts_with("in.json, record"), "{length}");
    }
}

#[test]
fn a_read_may_end_at_any_byte() {
    let record = r#"{"eventName":"INSERT","dynamodb":{"ApproximateCreationDateTime":1.5e+9,
        "Keys":{"é":{"N":-12.5}},"NewImage":{"a":{"S":"📦\ud83d\ude00"},"b":{"BOOL":true}}}}"#;
    let event = format!("\u{feff}{{\"Records\": [{record}], \"n\": 12.5e3, \"m\": null}}");
    let expected = changes(&event).remove(0);
    for cut in 0..event.len() {
        // A long string is passed faster than as much white space.
        let start = format!(r#"{{"Records":[],"pad":"{}"}}"#, "x".repeat(PAST_ONE_READ - 23 - cut));
        assert_eq!(start.len() + cut, PAST_ONE_READ);
        let found = changes(start + &event);
        assert_eq!(found.iter().map(content).collect_vec(), [content(&expected)], "{cut}");
        assert_eq!(found[0].position, expected.position);
    }
}

#[test]
fn an_endless_array_yields_records() {
    struct Endless(io::Cursor<String>);
    impl Read for Endless {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.set_position(self.0.position() % self.0.get_ref().len() as u64);
            self.0.read(buffer)
        }
    }
    let records = Endless(io::Cursor::new(format!("{},", record("REMOVE", 1))));
    let mut reader = RecordReader::new("-".into(), Box::new(br#"{"Records":["#.chain(records)));
    let mut order = Order::recorded(&Progress::default());
    assert!((0..5_000).all(|_| reader.next(&mut order).unwrap().unwrap().entry.is_ok()));
}

#[test]
fn the_largest_items_fit_and_an_endless_value_is_refused() {
    let image = json!({"a": {"S": "\u{1}".repeat(400 << 10)}});
    let largest = with(with(record("MODIFY", 1), "NewImage", image.clone()), "OldImage", image);
    assert!(largest.to_string().len() * 6 < MAX_VALUE_BYTES);
    assert_eq!(changes(largest).len(), 1);

    for (byte, cause) in [(b'x', "over the limit of 32 MiB"), (0xff, "not UTF-8")] {
        let endless = br#"{"a":""#.chain(io::repeat(byte));
        let error = read_from(endless, &Progress::default()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_splitter_gives_whole_values_and_refuses_invalid_utf8() {
    let mut stream = JsonStream::new(Box::new(&b"{\"a\":[1]}[2]\r\n3 \"\xe9\""[..]));
    for expected in [r#"{"a":[1]}"#, "[2]", "3"] {
        assert_eq!(stream.next_value().unwrap(), Some(expected));
    }
    let error = stream.next_value().unwrap_err();
    assert_eq!(error.to_string(), "the text is not UTF-8 at line 2, column 4");
}

#[test]
fn mutated_input_never_panics_and_passes_only_as_json() {
    let mut ours = Vec::new();
    for change in changes(json!(story("AA=="))) {
        write_change(&change, &mut ours);
        let rejected = crate::change::Rejected { record: change.record, reason: "why".into() };
        write_dead_letter(&rejected, &mut ours);
    }
    let event = json!({"Records": story("AA==")});
    let seeds = [
        format!("{event:#}").into_bytes(),
        json!([kinesis_story(), in_kinesis(kinesis_story()[0].to_string())]).to_string().into(),
        json!({"DDBStreamBatchInfo": {}, "payload": event.to_string()}).to_string().into(),
        ours,
    ];
    let mut random = StdRng::seed_from_u64(3);
    let mut passed = 0;
    for _ in 0..4_000 {
        let mut text = seeds.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..text.len());
            match random.random_range(0..4) {
                0 => text[at] = random.random(),
                1 => text.insert(at, *br#"{}[]",:\0-e.n "#.choose(&mut random).unwrap()),
                2 => drop(text.drain(at..text.len().min(at + random.random_range(1..20)))),
                _ => text.swap(at, at / 2),
            }
        }
        let Ok(entries) = read(text.clone()) else { continue };
        passed += 1;
        let values = serde_json::Deserializer::from_slice(&text).into_iter();
        assert!(values.collect::<Result<Vec<serde::de::IgnoredAny>, _>>().is_ok());
        let mut written = Vec::new();
        for entry in &entries {
            match entry {
                Ok(change) => write_change(change, &mut written),
                Err(rejected) => write_dead_letter(rejected, &mut written),
            }
        }
        let outcomes = |entries: &[Entry]| {
            entries.iter().map(|entry| entry.as_ref().ok().map(content)).collect_vec()
        };
        assert_eq!(outcomes(&read(written).unwrap()), outcomes(&entries));
    }
    assert!(passed > 400, "only {passed} mutants reached the checks");
}
