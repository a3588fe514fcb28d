//! Protobuf by its wire format, so that a wrong field number in podfit cannot hide behind a shared definition.

pub fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

/// A field that has a length: text, bytes or a message.
pub fn field(number: u64, body: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(number << 3 | 2), &varint(body.as_ref().len() as u64), body.as_ref()].concat()
}

pub fn integer(number: u64, value: i64) -> Vec<u8> {
    [varint(number << 3), varint(value as u64)].concat()
}

pub fn double(number: u64, value: f64) -> Vec<u8> {
    [&varint(number << 3 | 1)[..], &value.to_le_bytes()].concat()
}

/// The bytes of each field of this number. An integer comes as eight bytes, the lowest first.
pub fn fields(mut message: &[u8], number: u64) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let key = take_varint(&mut message);
        let take = |message: &mut &[u8], length| message.split_off(..length).expect("a whole field").to_vec();
        let bytes = match key & 7 {
            0 => take_varint(&mut message).to_le_bytes().to_vec(),
            1 => take(&mut message, 8),
            _ => {
                let length = take_varint(&mut message) as usize;
                take(&mut message, length)
            }
        };
        found.extend((key >> 3 == number).then_some(bytes));
    }
    found
}

pub fn text(message: &[u8], number: u64) -> String {
    String::from_utf8(fields(message, number).concat()).expect("text")
}

pub fn number(message: &[u8], number: u64) -> i64 {
    fields(message, number).concat().try_into().map_or(0, i64::from_le_bytes)
}

fn take_varint(bytes: &mut &[u8]) -> u64 {
    let length = bytes.iter().position(|byte| *byte < 0x80).expect("the end of a varint") + 1;
    let digits = bytes.split_off(..length).expect("a whole varint");
    digits.iter().rev().fold(0, |value, digit| value << 7 | u64::from(digit & 0x7f))
}
