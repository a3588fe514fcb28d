//! Turns a file's bytes into UTF-8 text whose lines end in `\n`.

use std::io::{self, Cursor, Read};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

/// The header must be within this many bytes of the start.
const HEAD_BYTES: u64 = 256 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A text of which only the start has been read.
pub struct Text<'a> {
    pub head: Vec<u8>,
    rest: Box<dyn Read + 'a>,
}

impl Text<'_> {
    /// Whether there may be more text than the head.
    pub fn is_long(&self) -> bool {
        self.head.len() as u64 == HEAD_BYTES
    }

    /// The whole text, and one more line end.
    pub fn into_reader(self) -> impl Read {
        Cursor::new(self.head).chain(self.rest).chain(&b"\n"[..])
    }
}

pub fn open<'a>(mut source: impl Read + 'a) -> Result<Text<'a>> {
    let magic = read_up_to(&mut source, 2)?;
    let is_zipped = magic == GZIP_MAGIC;
    let source = Cursor::new(magic).chain(source);
    let bytes: Box<dyn Read> = if is_zipped { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let mut rest = Box::new(UnixLines { source: decoded, after_return: false });
    let head = read_up_to(&mut rest, HEAD_BYTES)?;
    ensure!(!head.iter().take(1000).any(|byte| *byte == 0), "it is not text; save it as \"CSV UTF-8\"");
    Ok(Text { head, rest })
}

fn read_up_to(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Writes `\r\n` and `\r` as `\n`, because that is all that the CSV reader counts as a line.
struct UnixLines<R> {
    source: R,
    after_return: bool,
}

impl<R: Read> Read for UnixLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.source.read(buffer)?;
            let mut kept = 0;
            for position in 0..length {
                let byte = buffer[position];
                if !(self.after_return && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.after_return = byte == b'\r';
            }
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}

/// The start of a cell or a name, in quotes, for a message.
pub fn quote(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}

/// The words of a name, in lower case: `Memory (MiB)` has `memory` and `mib`. A `%` is a word.
pub fn words(name: &str) -> Vec<String> {
    let name = name.to_lowercase().replace('%', " % ");
    name.split(|c: char| !c.is_alphanumeric() && c != '%').filter(|word| !word.is_empty()).map(String::from).collect()
}
