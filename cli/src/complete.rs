//! Tab completion. kubectl asks a program named `kubectl_complete-podfit`, which is a link to this one, in every shell that
//! it completes for.

use std::io::Write;
use std::path::Path;

use clap::{Arg, Command, CommandFactory, FromArgMatches};
use podfit_cluster::Cache;
use podfit_world::Kind;

use crate::command::Cli;
use crate::connection::Connection;
use crate::kubeconfig::Flags;

/// The last line of an answer, by which kubectl knows whether to offer file names too.
const WITH_FILES: &str = ":0";
const WITHOUT_FILES: &str = ":4";

#[derive(Debug, PartialEq)]
enum Choices {
    Words(Vec<String>),
    Names(Kind),
    Files,
}

/// The words typed so far, the last of them unfinished, if this process was started to complete them.
pub fn words() -> Option<Vec<String>> {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    (Path::new(&words.next()?).file_stem()? == "kubectl_complete-podfit").then(|| words.collect())
}

pub async fn print(words: &[String]) {
    let (unfinished, before) = words.split_last().map_or(("", words), |(last, before)| (last.as_str(), before));
    let (choices, directive) = match choices(before, unfinished) {
        Choices::Words(words) => (words, WITHOUT_FILES),
        Choices::Names(kind) => (names(kind, before).await.unwrap_or_default(), WITHOUT_FILES),
        Choices::Files => (Vec::new(), WITH_FILES),
    };
    let lines: Vec<_> = choices.iter().map(String::as_str).filter(|choice| choice.starts_with(unfinished)).collect();
    // The shell may have stopped listening.
    let _ = writeln!(std::io::stdout(), "{}", [&lines[..], &[directive]].concat().join("\n"));
}

fn choices(before: &[String], unfinished: &str) -> Choices {
    let mut root = Cli::command();
    root.build();
    let command = before.iter().find_map(|word| root.find_subcommand(word)).unwrap_or(&root);
    match before.last().and_then(|word| flag(command, word)).filter(|flag| flag.get_action().takes_values()) {
        Some(flag) if flag.get_id() == "namespace" => Choices::Names(Kind::Namespace),
        Some(flag) if is_file(flag) => Choices::Files,
        Some(flag) => Choices::Words(flag.get_possible_values().iter().map(|value| value.get_name().into()).collect()),
        None if unfinished.starts_with('-') => {
            let shown = command.get_arguments().filter(|flag| !flag.is_hide_set());
            Choices::Words(shown.filter_map(|flag| Some(format!("--{}", flag.get_long()?))).collect())
        }
        None => match command.get_positionals().next() {
            Some(argument) if is_file(argument) => Choices::Files,
            Some(_) if ["suggest", "scan"].contains(&command.get_name()) => {
                Choices::Names(Kind::Workload("Deployment"))
            }
            Some(_) => Choices::Names(Kind::Vpa),
            None => Choices::Words(command.get_subcommands().map(|command| command.get_name().into()).collect()),
        },
    }
}

fn flag<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let spellings = |flag: &Arg| {
        [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))]
    };
    command.get_arguments().find(|flag| spellings(flag).contains(&Some(word.into())))
}

fn is_file(argument: &Arg) -> bool {
    argument.get_value_names().is_some_and(|names| names[0] == "FILE")
}

/// From the cluster and the namespace that the line so far has chosen.
async fn names(kind: Kind, before: &[String]) -> Option<Vec<String>> {
    // A line that ends in -n lacks that flag's value.
    let before = &before[..before.len() - usize::from(kind == Kind::Namespace)];
    let line = ["kubectl-podfit", "--request-timeout=3s"].into_iter().chain(before.iter().map(String::as_str));
    let matches = Cli::command().ignore_errors(true).args_override_self(true).try_get_matches_from(line).ok()?;
    let connection = Connection::open(&Flags::from_arg_matches(&matches).ok()?).await.ok()?;
    let mut names = Vec::new();
    let source = Cache::source(kind, connection.namespace.as_deref());
    connection.list(&source, |raw| names.push(raw.name().to_owned())).await.ok().map(|()| names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(line: &str) -> Choices {
        let (before, unfinished) = line.rsplit_once(' ').unwrap_or(("", line));
        choices(&before.split_whitespace().map(String::from).collect::<Vec<_>>(), unfinished)
    }

    #[test]
    fn each_place_in_a_line_has_its_own_choices() {
        let offers = |line, word: &str| matches!(after(line), Choices::Words(words) if words.contains(&word.into()));
        assert!(offers("", "explain") && offers("-n shop ", "doctor") && offers("get -o ", "wide"));
        assert!(offers("report --", "--cpu-price") && offers("report --", "--namespace") && !offers("get --", "--out"));
        assert_eq!(
            [after("explain -A "), after("get -n ")],
            [Choices::Names(Kind::Vpa), Choices::Names(Kind::Namespace)]
        );
        assert_eq!([after("report --out "), after("replay ")], [Choices::Files, Choices::Files]);
    }
}
