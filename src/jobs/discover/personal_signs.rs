//! What makes a name or a text look personal.

use itertools::Itertools;

use super::words::{is_among, last_word, names_people, noun, plain, words_of};

pub const PERSONS_NAME: &str = "a person's name";
pub const STREET: &str = "a street address";
/// What an attribute holds if its name ends in one of these, without underscores.
const NAMES: [(&str, &str); 9] = [
    ("an email address", "email emails emailaddress mail"),
    ("a phone number", "phone phones phonenumber mobile mobilenumber telephone tel fax msisdn"),
    (
        PERSONS_NAME,
        "firstname lastname fullname surname givenname familyname middlename customername \
         contactname recipientname displayname holdername patientname employeename",
    ),
    (STREET, "street streetaddress street1 street2 address address1 address2 line1 line2"),
    ("a date of birth", "dob birthdate birthday dateofbirth born"),
    ("an identity number", "ssn passport passportnumber taxid nationalid licensenumber"),
    ("a card or account number", "card cardnumber creditcard iban accountnumber cvv"),
    ("an IP address", "ip ipaddress"),
    ("a secret", "password passwordhash secret token apikey"),
];
/// Words that may follow one of those, as in `phoneHome`.
const QUALIFIERS: &str =
    "home work office business private personal primary secondary main alt cell";
/// Fewer digits are as likely to be a count or a short id.
pub const MIN_DIGITS: usize = 7;

/// What an attribute or member holds, judging by its name. `owner` names what it is a part of.
pub fn by_name(owner: &str, name: &str) -> Option<&'static str> {
    if plain(name) == "name" {
        let is_person =
            names_people(owner) || is_among(&last_word(&noun(owner)), "address profile profiles");
        return is_person.then_some(PERSONS_NAME);
    }
    let mut words = words_of(name);
    words.pop_if(|word| is_among(word, QUALIFIERS));
    // `billing_email_address` ends in `address` too, so the longest ending is tried first.
    (0..words.len()).map(|at| words[at..].concat()).find_map(|ending| {
        let unnumbered = ending.trim_end_matches(|it: char| it.is_ascii_digit());
        let has = |endings| is_among(&ending, endings) || is_among(unnumbered, endings);
        NAMES.iter().find(|(_, endings)| has(endings)).map(|(what, _)| *what)
    })
}

/// The parts of a composite key, or else the whole text.
pub fn segments(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split(['#', '|', ':', '/'])
}

/// What these texts hold, alone or among other text, judging by their form.
pub fn by_form(texts: &[&str]) -> Option<&'static str> {
    let has_ip = |text: &str| segments(text).any(|it| it.parse::<std::net::Ipv4Addr>().is_ok());
    let has_number =
        |text: &str| segments(text).tuple_windows().any(|(a, b)| is_personal_number(a, b));
    if texts.iter().any(|text| has_email(text)) {
        Some("an email address")
    } else if one_in(10, texts, |text| segments(text).any(is_phone_number)) {
        Some("a phone number")
    } else if one_in(10, texts, has_number) {
        Some("a phone, card or identity number")
    } else {
        // A version such as 1.2.0.4 has this form too.
        one_in(2, texts, has_ip).then_some("an IP address")
    }
}

/// Whether at least one in `count` of the texts passes the test.
pub fn one_in(count: usize, texts: &[&str], test: impl Fn(&str) -> bool) -> bool {
    !texts.is_empty() && texts.iter().filter(|text| test(text)).count() * count >= texts.len()
}

/// Whether the text after a label is the thing itself, as in `CARD#4111111111111111`, and not its id.
pub fn is_personal_number(label: &str, text: &str) -> bool {
    match digits(text) {
        count @ MIN_DIGITS.. => {
            let label = last_word(label);
            is_among(&label, "phone mobile tel msisdn ssn passport")
                || (label == "card" && count >= 14)
        }
        _ => false,
    }
}

pub fn has_email(text: &str) -> bool {
    text.match_indices('@').any(|(at, _)| {
        let is_in_domain = |it: char| it.is_alphanumeric() || matches!(it, '.' | '-');
        let domain = text[at + 1..].split(|it| !is_in_domain(it)).next().unwrap_or_default();
        let ending = domain.trim_end_matches('.').rsplit_once('.').map_or("", |it| it.1);
        text[..at].ends_with(char::is_alphanumeric) && ending.starts_with(char::is_alphabetic)
    })
}

/// In international form, which no id has.
fn is_phone_number(text: &str) -> bool {
    text.strip_prefix('+').is_some_and(|rest| (8..=15).contains(&digits(rest)))
}

/// How many a number has that may be written in groups. Any other text has 0.
fn digits(text: &str) -> usize {
    let is_number = text.chars().all(|it| it.is_ascii_digit() || " -()".contains(it));
    if is_number { text.bytes().filter(u8::is_ascii_digit).count() } else { 0 }
}
