//! Reading request bodies within one bound on memory for all of them.
//!
//! The API server sends a body within milliseconds, so the oldest unfinished body is the one that has stalled. When room
//! runs out, that one is dropped. Stalled clients therefore never shut out a new pod.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures::TryStreamExt;
use podfit_api::duration::readable;
use tokio::sync::oneshot;

/// The API server takes objects of up to 3 MiB, and the review of an update holds two.
const LARGEST_BODY: usize = 8 << 20;
/// The bytes that all unfinished bodies together may hold.
const ALL_BODIES: usize = 12 << 20;
/// How many bodies may be unfinished. Each also holds its connection's buffers.
const MOST_BODIES: usize = 256;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a request gets no review in return.
#[derive(Debug, PartialEq)]
pub enum Fault {
    TooLarge,
    TooSlow,
    Busy,
    Malformed(String),
}

impl Fault {
    /// The status, the metric's label and the message.
    pub fn explain(self) -> (StatusCode, &'static str, String) {
        match self {
            Self::TooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, "TooLarge", format!("the body is over {} MiB", LARGEST_BODY >> 20))
            }
            Self::TooSlow => {
                (StatusCode::REQUEST_TIMEOUT, "TooSlow", format!("the body took over {}", readable(BODY_TIMEOUT)))
            }
            Self::Busy => {
                (StatusCode::TOO_MANY_REQUESTS, "Busy", "the body was dropped to make room for newer ones".into())
            }
            Self::Malformed(cause) => {
                (StatusCode::BAD_REQUEST, "Malformed", format!("the body is not an AdmissionReview: {cause}"))
            }
        }
    }
}

#[derive(Default)]
pub struct Bodies(Mutex<Unfinished>);

#[derive(Default)]
struct Unfinished {
    /// Oldest first.
    by_arrival: BTreeMap<u64, Partial>,
    arrivals: u64,
    bytes: usize,
}

struct Partial {
    bytes: Vec<u8>,
    /// Dropping this tells the reader to give up.
    _reader: oneshot::Sender<()>,
}

/// Frees a body's room however its reader ends.
struct Ticket<'a> {
    bodies: &'a Bodies,
    number: u64,
}

impl Bodies {
    pub async fn read(&self, body: Body) -> Result<Vec<u8>, Fault> {
        if body.size_hint().lower() > LARGEST_BODY as u64 {
            return Err(Fault::TooLarge);
        }
        let (reader, dropped) = oneshot::channel();
        let ticket = Ticket { bodies: self, number: self.lock().begin(reader) };
        // Memory is taken as bytes arrive, whatever `Content-Length` says.
        let read = async {
            let mut chunks = body.into_data_stream();
            while let Some(chunk) = chunks.try_next().await.map_err(|error| Fault::Malformed(error.to_string()))? {
                self.lock().append(ticket.number, &chunk)?;
            }
            self.lock().take(ticket.number).ok_or(Fault::Busy)
        };
        tokio::select! {
            biased;
            read = tokio::time::timeout(BODY_TIMEOUT, read) => read.unwrap_or(Err(Fault::TooSlow)),
            _ = dropped => Err(Fault::Busy),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Unfinished> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.bodies.lock().take(self.number);
    }
}

impl Unfinished {
    fn begin(&mut self, reader: oneshot::Sender<()>) -> u64 {
        self.arrivals += 1;
        self.by_arrival.insert(self.arrivals, Partial { bytes: Vec::new(), _reader: reader });
        self.make_room();
        self.arrivals
    }

    fn append(&mut self, number: u64, chunk: &[u8]) -> Result<(), Fault> {
        let body = &mut self.by_arrival.get_mut(&number).ok_or(Fault::Busy)?.bytes;
        if body.len() + chunk.len() > LARGEST_BODY {
            return Err(Fault::TooLarge);
        }
        body.extend_from_slice(chunk);
        self.bytes += chunk.len();
        self.make_room();
        Ok(())
    }

    fn take(&mut self, number: u64) -> Option<Vec<u8>> {
        let body = self.by_arrival.remove(&number)?.bytes;
        self.bytes -= body.len();
        Some(body)
    }

    fn make_room(&mut self) {
        while (self.bytes > ALL_BODIES || self.by_arrival.len() > MOST_BODIES)
            && let Some(&oldest) = self.by_arrival.keys().next()
        {
            self.take(oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::{FutureExt, StreamExt, stream};

    use super::*;

    /// A body of unstated length that sends this many pieces of 64 KiB, and then nothing, without ending.
    fn stalled(pieces: usize) -> Body {
        let chunks = stream::repeat(Ok::<_, Infallible>(vec![b' '; 64 << 10])).take(pieces);
        Body::from_stream(chunks.chain(stream::pending()))
    }

    #[tokio::test]
    async fn a_body_is_refused_as_soon_as_it_passes_the_limit() {
        let bodies = Bodies::default();
        assert_eq!(bodies.read(stalled(129)).now_or_never(), Some(Err(Fault::TooLarge)));
        assert!(matches!(bodies.read(vec![0; LARGEST_BODY].into()).now_or_never(), Some(Ok(_))));
    }

    #[tokio::test]
    async fn stalled_bodies_hold_bounded_memory_and_never_shut_out_a_new_one() {
        for (count, pieces) in [(4, 128), (310, 2), (1000, 0)] {
            let bodies = Bodies::default();
            let mut stalling: Vec<_> = (0..count).map(|_| Box::pin(bodies.read(stalled(pieces)))).collect();
            for reading in &mut stalling {
                assert_eq!(reading.now_or_never(), None);
                let unfinished = bodies.lock();
                assert!(unfinished.bytes <= ALL_BODIES && unfinished.by_arrival.len() <= MOST_BODIES);
            }
            assert_eq!((&mut stalling[0]).await, Err(Fault::Busy));
            for size in [4 << 10, LARGEST_BODY] {
                assert_eq!(bodies.read(vec![0; size].into()).await.map(|body| body.len()), Ok(size));
            }
            drop(stalling);
            assert_eq!(bodies.lock().bytes, 0);
            assert!(bodies.lock().by_arrival.is_empty());
        }
    }
}
