//! The ways in which an input is damaged.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::Value;

const LONGEST_INPUT: usize = 64 * 1024;
/// Numbers at the edges of the types that hold them.
const EXTREMES: &str = "0 -1 1 255 65536 2147483647 -2147483648 4294967295 9223372036854775807 -9223372036854775808 \
    18446744073709551615 9223372036854775 99999999999999999999999999 1e308 1e-308 1e99999 0.000000001 9999 -9999";
const WORDS: &[&str] = &[
    "\"",
    "\\",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    ":",
    "=",
    "!",
    "-",
    "/",
    "*",
    ".",
    "#",
    "|",
    " ",
    "\n",
    "\r\n",
    "\0",
    "é",
    "\u{feff}",
    "𝄞",
    "null",
    "NaN",
    "inf",
    "Ei",
    "m",
    "h",
    "9999-12-30T22:00:00Z",
    "0000-01-01T00:00:00Z",
];

/// Makes one to four changes. JSON mostly stays JSON, so that the damage reaches the code behind the JSON parser.
pub fn damage(input: &mut Vec<u8>, corpus: &[Vec<u8>], random: &mut StdRng) {
    for _ in 0..random.random_range(1..=4) {
        match serde_json::from_slice::<Value>(input) {
            Ok(mut value) if value.is_object() && random.random_bool(0.9) => {
                damage_json(&mut value, corpus, random);
                *input = value.to_string().into_bytes();
            }
            _ => damage_bytes(input, corpus, random),
        }
        input.truncate(LONGEST_INPUT);
    }
}

fn damage_json(value: &mut Value, corpus: &[Vec<u8>], random: &mut StdRng) {
    let descends = random.random_bool(0.95);
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            // Large parts are chosen more often, so that each leaf has about the same chance.
            let keys: Vec<_> = fields.iter().map(|(key, part)| (key.clone(), part.to_string().len())).collect();
            let Ok((key, _)) = keys.choose_weighted(random, |(_, size)| *size) else { return };
            if descends {
                damage_json(&mut fields[key], corpus, random);
            } else {
                fields.remove(key);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            let index = random.random_range(0..items.len());
            if descends {
                damage_json(&mut items[index], corpus, random);
            } else {
                items.push(items[index].clone());
            }
        }
        Value::String(text) if descends => {
            let mut bytes = std::mem::take(text).into_bytes();
            damage(&mut bytes, corpus, random);
            *text = String::from_utf8_lossy(&bytes).into_owned();
        }
        Value::Bool(flag) => *flag = !*flag,
        _ => *value = serde_json::from_str(extreme(random)).unwrap_or_default(),
    }
}

fn damage_bytes(input: &mut Vec<u8>, corpus: &[Vec<u8>], random: &mut StdRng) {
    let mut range = piece(input, random);
    let replacement = match random.random_range(0..7) {
        0 => Vec::new(),
        1 => input[range.clone()].iter().map(|_| random.random()).collect(),
        2 => input[range.clone()].repeat(1 << random.random_range(1..12)),
        3 => WORDS.choose(random).map(|word| word.as_bytes().to_vec()).unwrap_or_default(),
        4 => corpus.choose(random).map(|other| other[piece(other, random)].to_vec()).unwrap_or_default(),
        _ => {
            range.start += input[range.start..].iter().position(u8::is_ascii_digit).unwrap_or(0);
            range.end = range.start + input[range.start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            extreme(random).into()
        }
    };
    input.splice(range, replacement);
}

fn piece(input: &[u8], random: &mut StdRng) -> std::ops::Range<usize> {
    let start = random.random_range(0..=input.len());
    let longest = *[1, 4, 32].choose(random).unwrap_or(&1);
    start..input.len().min(start + random.random_range(0..=longest))
}

fn extreme(random: &mut StdRng) -> &'static str {
    EXTREMES.split_whitespace().collect::<Vec<_>>().choose(random).copied().unwrap_or_default()
}
