//! The parsers under test. Each target also uses what it has read, since a bad value often fails only then.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use podfit_api::slim::Pod;
use podfit_api::{ByResource, Labels, Quantity, Resource, Selector, Windows, duration};
use podfit_grammars::{cron, document, formula};
use podfit_model::{History, PodKey, Sample, adaptive, checkpoint};
use podfit_replicas::forecast::Record;
use podfit_series::{Column, TimeOptions, Unit};
use podfit_sizing::Settings;
use podfit_webhook::review::Request;
use podfit_world::Kind;
use serde_json::{Value, json};

use crate::objects::{self, NAMESPACE, NOW};

pub struct Target {
    pub name: &'static str,
    /// Valid inputs.
    pub examples: fn() -> Vec<Vec<u8>>,
    /// Returns whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
}

pub static TARGETS: &[Target] = &[
    Target { name: "quantity", examples: || texts(["100m", "1.5Gi", "2e3", "0.25", "+7Ki"]), run: quantity },
    Target { name: "selector", examples: || texts(["app=web,tier!=db", "a in (x, y),!b,c notin (z)"]), run: selector },
    Target { name: "duration", examples: || texts(["1h30m", "0.5s", "Mon-Fri 22:00-04:00 Europe/Berlin"]), run: time },
    Target { name: "annotations", examples: annotated_vpas, run: |json| objects::decide_with(Kind::Vpa, &text(json)) },
    Target { name: "pod", examples: pods, run: |json| objects::decide_with(Kind::Pod, &text(json)) },
    Target { name: "admission", examples: reviews, run: admission },
    Target { name: "history", examples: histories, run: history },
    Target { name: "formula", examples: formulas, run: formula },
    Target { name: "cron", examples: schedules, run: cron },
    Target { name: "value-location", examples: locations, run: value_location },
    Target { name: "replay", examples: usage_files, run: replay },
];

fn texts<const N: usize>(examples: [impl ToString; N]) -> Vec<Vec<u8>> {
    examples.iter().map(|example| example.to_string().into_bytes()).collect()
}

fn text(input: &[u8]) -> String {
    String::from_utf8_lossy(input).into_owned()
}

fn quantity(input: &[u8]) -> bool {
    let Ok(quantity) = text(input).parse::<Quantity>() else { return false };
    for resource in Resource::ALL {
        resource.readable(quantity.amount());
        resource.spell(resource.ceil(quantity.amount().scale(3, 2)));
    }
    true
}

fn selector(input: &[u8]) -> bool {
    let Ok(selector) = text(input).parse::<Selector>() else { return false };
    let again: Selector = selector.to_string().parse().expect("a selector reads what it wrote");
    assert_eq!(again.matches(&Labels::default()), selector.matches(&Labels::default()));
    true
}

fn time(input: &[u8]) -> bool {
    let duration = duration::parse(&text(input)).map(|span| (duration::readable(span), duration::after(NOW, span)));
    let windows = text(input).parse::<Windows>().map(|windows| (windows.contains(NOW), windows.to_string()));
    duration.is_ok() || windows.is_ok()
}

fn annotated_vpas() -> Vec<Vec<u8>> {
    let settings = json!({
        "podfit.io/observe-for": "1h", "podfit.io/maintenance-window": "Mon-Fri 10:00-14:00 UTC",
        "podfit.io/max-cpu-limit": "app=2, 1", "podfit.io/memory-by-nodes": "128Mi + 4Mi",
        "podfit.io/target-cpu-percentile": "0.95", "podfit.io/keep-limits": "true", "podfit.io/model": "adaptive",
        "podfit.io/histogram-targets": r#"{"app":{"cpu":"300m"}}"#,
    });
    let stored = json!({"podfit.io/known-sizes": include_str!("../../core/sizing/fixtures/known-sizes-v1.json")});
    texts([objects::vpa(settings), objects::vpa(stored)])
}

fn pods() -> Vec<Vec<u8>> {
    texts([objects::pod("web-1-a")])
}

fn reviews() -> Vec<Vec<u8>> {
    let review = |resource, object| {
        let resource = json!({"resource": resource});
        json!({"request": {"uid": "1", "operation": "CREATE", "resource": resource, "object": object}})
    };
    texts([review("pods", objects::pod("web-1-c")), review("verticalpodautoscalers", objects::vpa(json!({})))])
}

fn admission(input: &[u8]) -> bool {
    let Ok(request) = Request::parse(input) else { return false };
    let Some(Ok(object)) = request.object.map(|json| serde_json::from_str::<Value>(json.get())) else { return false };
    let (world, settings) = (objects::world(), Settings::default());
    let space = world.space(NAMESPACE);
    let verdict = if request.resource.resource == "pods" {
        let Ok(pod) = serde_json::from_str::<Pod>(&object.to_string()) else { return false };
        let Some(vpa) = space.vpa_for(&pod) else { return false };
        podfit_webhook::pod::size(&world, vpa, &pod, &settings, NOW).into()
    } else {
        podfit_webhook::vpa::review(space, &object, None, settings.gates)
    };
    request.answer(&verdict).expect("every verdict can be sent");
    true
}

fn histories() -> Vec<Vec<u8>> {
    let stored: String = include_str!("../../core/model/fixtures/history-v1.base64").split_whitespace().collect();
    let stored = BASE64_STANDARD.decode(stored).expect("a fixture in Base64");
    let history = History::decode(&stored).expect("a valid fixture");
    let status = json!(checkpoint::status(&history, NOW.as_second(), &podfit_model::Settings::default()));
    [vec![stored], texts([&status.to_string(), include_str!("../../core/replicas/fixtures/forecast-history-v1.json")])]
        .concat()
}

/// A history from the store, a checkpoint's status, or a forecast's history.
fn history(input: &[u8]) -> bool {
    if let Ok(mut record) = Record::decode(&text(input)) {
        record.prune(&["cpu of Deployment/web"], NOW);
        record.encode();
        return true;
    }
    let (settings, now) = (podfit_model::Settings { adaptive: true, ..Default::default() }, NOW.as_second());
    let salvage = |status| checkpoint::salvage(&status, &Default::default(), &settings).0;
    let Ok(mut history) = History::decode(input).or_else(|_| serde_json::from_slice(input).map(salvage)) else {
        return false;
    };
    let usage = ByResource { cpu: Some(100), memory: Some(1 << 30) };
    history.add_sample(PodKey::of("pod"), Sample { at: now, usage, count: 1 }, &settings);
    adaptive::follow(&mut [(&mut history, &settings)], now);
    for resource in Resource::ALL {
        history.estimate(resource, now, &settings);
    }
    checkpoint::status(&history, now, &settings);
    true
}

fn formulas() -> Vec<Vec<u8>> {
    texts([
        "(a + b) / 2 > 1 ? ceil(a ** 2) : -int(b) % 3",
        "let x = a ?? 0; if x in 1..5 { max(x, $env[\"b\"]) } else { 0 }",
        "sum(map(filter([a, b, 3], # > 1), # * 2)) + len(concat([1], 1..9)[1:4])",
    ])
}

fn formula(input: &[u8]) -> bool {
    let Ok(formula) = formula::Formula::parse(&text(input), &["a", "b"]) else { return false };
    for a in [None, Some(0.0), Some(-3.5), Some(f64::MAX)] {
        drop(formula.evaluate([("a", a), ("b", Some(2.0))]));
    }
    true
}

/// The zone, the start and the end, on a line each.
fn schedules() -> Vec<Vec<u8>> {
    texts([
        "Europe/Berlin\n0 6 * * mon-fri\n*/15 18-20,23 ? jan-dec *",
        "UTC\nCRON_TZ=Asia/Tokyo 0 0 29 2 *\n0 0 LW * 5#2",
    ])
}

fn cron(input: &[u8]) -> bool {
    let text = text(input);
    let [zone, start, end] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return false };
    cron::Window::parse(zone, start, end).map(|window| window.is_open(NOW)).is_ok()
}

/// The format, the location and the reply, on a line each.
fn locations() -> Vec<Vec<u8>> {
    texts([
        "json\nqueues.#(name==\"mail\").length\n{\"queues\":[{\"name\":\"mail\",\"length\":\"250m\"}]}",
        "json\n[w*.@keys.#,!0].0\n{\"workers\":{\"a\":[1,2],\"b\":null}}",
        "yaml\nb.depth\na: &a {depth: 3}\nb: {<<: *a}",
        "prometheus\njobs{state=\"waiting\"}\n# TYPE jobs gauge\njobs{state=\"waiting\"} 4 1700000000\n",
    ])
}

fn value_location(input: &[u8]) -> bool {
    let text = text(input);
    let [format, location, reply] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return false };
    let Ok(value) = document::Location::parse(format, location).and_then(|it| it.find(reply.as_bytes())) else {
        return false;
    };
    assert!(value.is_finite());
    true
}

fn usage_files() -> Vec<Vec<u8>> {
    let series = json!({"metric": {"pod": "a"}, "values": [[1_800_000_000, "0.5"], [1_800_000_060, "0.7"]]});
    texts([
        "t_seconds,cpu_cores\n0,0.5\n60,0.25\n120,1\n",
        "\u{feff}\"Time\";\"cpu_cores\"\r\n2027-01-04 12:00:00;0,5\r\n2027-01-04 12:01:00;0,7\r\n",
        &json!({"status": "success", "data": {"resultType": "matrix", "result": [series]}}).to_string(),
    ])
}

fn replay(input: &[u8]) -> bool {
    let column = Column { name: "cpu_cores", unit: Unit::Cores, flag: "--cpu-column", chosen: None };
    podfit_series::read(input, &[column], &TimeOptions::default()).is_ok()
}
