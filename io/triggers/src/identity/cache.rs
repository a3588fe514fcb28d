//! One credential for each identity, renewed before it expires.

use std::hash::Hash;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Mutex;

use crate::context::Context;

/// Renewing at least this often lets a revoked identity stop working.
const LONGEST_USE: Duration = Duration::from_mins(30);

/// The credential for `key`. `fetch` gives a new one and its lifetime, and runs once half of that has passed.
pub async fn cached<T: Clone + Send + 'static>(
    cx: &Context<'_>,
    key: &(impl Hash + Sync),
    fetch: impl Future<Output = Result<(T, Duration)>>,
) -> Result<T> {
    let slot = cx.share::<Mutex<Option<(T, Instant)>>>(key)?;
    let mut slot = slot.lock().await;
    if let Some((credential, renewal)) = &*slot
        && Instant::now() < *renewal
    {
        return Ok(credential.clone());
    }
    let (credential, lifetime) = fetch.await?;
    *slot = Some((credential.clone(), Instant::now() + (lifetime / 2).min(LONGEST_USE)));
    Ok(credential)
}
