//! Long computations, on all cores and with a progress bar.

use std::num::NonZero;
use std::thread;

use indicatif::ProgressBar;

/// The results are in the order of `items`.
pub fn map<'a, T: Sync, R: Send>(items: &'a [T], work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    let progress = ProgressBar::new(items.len() as u64);
    let share = items.len().div_ceil(thread::available_parallelism().map_or(1, NonZero::get)).max(1);
    let run = |part: &'a [T]| part.iter().map(&work).inspect(|_| progress.inc(1)).collect::<Vec<_>>();
    let results = thread::scope(|scope| {
        let workers: Vec<_> = items.chunks(share).map(|part| scope.spawn(move || run(part))).collect();
        let joined = workers.into_iter().map(|worker| worker.join());
        joined.flat_map(|part| part.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    });
    progress.finish_and_clear();
    results
}
