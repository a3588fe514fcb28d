//! `make fuzz`: feeds damaged copies of valid input to each of podfit's own parsers, and uses what they accept.
//!
//! An input fails if it causes a panic, or takes more CPU time or memory than [`guard`] allows.

mod guard;
mod mutate;
mod objects;
mod targets;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::guard::Guard;
use crate::targets::{TARGETS, Target};

/// How many accepted inputs are kept, to be damaged further.
const CORPUS: usize = 256;

#[derive(Parser)]
struct Flags {
    /// The target to run. By default, each in turn.
    target: Option<String>,
    /// How long to run each target.
    #[arg(long, default_value_t = 300)]
    seconds: u64,
    /// Run the input in this file, which an earlier run saved.
    #[arg(long, requires = "target")]
    replay: Option<PathBuf>,
}

#[derive(Default)]
struct Tally {
    inputs: u64,
    accepted: u64,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let is_chosen = |target: &&Target| flags.target.as_deref().is_none_or(|name| name == target.name);
    let chosen: Vec<_> = TARGETS.iter().filter(is_chosen).collect();
    ensure!(!chosen.is_empty(), "the targets are {:?}", TARGETS.iter().map(|it| it.name).collect::<Vec<_>>());
    for target in chosen {
        if let Some(path) = &flags.replay {
            let is_accepted = Guard::new(target).run(&std::fs::read(path)?)?;
            println!("{}: the input is {}", target.name, if is_accepted { "accepted" } else { "refused" });
            continue;
        }
        let end = Instant::now() + Duration::from_secs(flags.seconds);
        let tally = fuzz(target, rand::random(), |_| Instant::now() >= end)?;
        println!("{}: {} inputs, {} accepted, no failure", target.name, tally.inputs, tally.accepted);
    }
    Ok(())
}

fn fuzz(target: &'static Target, seed: u64, is_done: impl Fn(&Tally) -> bool) -> Result<Tally> {
    let (mut random, guard, mut tally) = (StdRng::seed_from_u64(seed), Guard::new(target), Tally::default());
    let mut corpus = (target.examples)();
    let examples = corpus.len();
    while !is_done(&tally) {
        // Half of the inputs start from an example, so that the corpus cannot drift away from valid input.
        let among = if random.random() { examples } else { corpus.len() };
        let mut input = corpus[..among].choose(&mut random).context("the target has no example")?.clone();
        mutate::damage(&mut input, &corpus, &mut random);
        tally.inputs += 1;
        if guard.run(&input).or_else(|failure| Err(failure.context(save(target, &input)?)))? {
            tally.accepted += 1;
            if corpus.len() >= CORPUS {
                corpus.swap_remove(random.random_range(examples..corpus.len()));
            }
            corpus.push(input);
        }
    }
    Ok(tally)
}

/// Returns a message that says where the input is.
fn save(target: &Target, input: &[u8]) -> Result<String> {
    let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../target/fuzz");
    std::fs::create_dir_all(&folder)?;
    let path = folder.canonicalize()?.join(target.name);
    std::fs::write(&path, input)?;
    Ok(format!("the target {} failed on the input in {}", target.name, path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_is_accepted() {
        for target in TARGETS {
            for example in (target.examples)() {
                assert!((target.run)(&example), "{}: {}", target.name, String::from_utf8_lossy(&example));
            }
        }
    }

    #[test]
    fn every_target_survives_a_short_seeded_run() {
        for target in TARGETS {
            let tally = fuzz(target, 1, |tally| tally.inputs == 500).unwrap();
            assert!((1..500).contains(&tally.accepted), "{} accepted {} of 500", target.name, tally.accepted);
        }
    }

    #[test]
    fn a_panic_is_a_failure() {
        static PANICS: Target = Target { name: "panics", examples: Vec::new, run: |input| input[0] == 0 };
        assert!(Guard::new(&PANICS).run(b"").unwrap_err().to_string().contains("panic"));
    }
}
