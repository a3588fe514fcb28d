//! What forecasts add to the worker's memory, each with a whole week of history from a stand-in for Prometheus.

use std::collections::HashMap;
use std::thread::sleep;

use axum::extract::{Path, Query};
use axum::{Json, Router};
use testbed::*;

use crate::Figures;
use crate::load::{cluster_without_pods, create_scaled_object, wait_scaled_objects};
use crate::meter::peak_memory;

pub fn measure(objects: usize, figures: &mut Figures) {
    eprintln!("Measuring podfit-hpa with {objects} forecasts");
    let (ns, address) =
        (cluster_without_pods(), serve(Router::new().route("/api/v1/{call}", axum::routing::any(answer))));
    for n in 0..objects {
        let metadata =
            json!({"serverAddress": format!("http://{address}"), "query": format!("load_{n}"), "threshold": "10"});
        create_scaled_object(&ns, &format!("web-{n}"), json!({"type": "prometheus", "metadata": metadata}), 30);
    }
    let peak = |what, is_done: fn(&Value) -> bool| {
        let worker = ns.start("hpa", &["--scaled-object-mode=direct"]);
        wait_scaled_objects(&ns, what, is_done);
        sleep(seconds(35));
        peak_memory(&worker)
    };
    let plain = peak("every trigger to be read", |object| object.is("Trigger0"));
    figures.record("Forecasts: peak memory without, MiB", plain);
    for n in 0..objects {
        ns.patch("so", &format!("web-{n}"), json!({"metadata": {"annotations": {"podfit.io/forecast": "true"}}}));
    }
    let is_saved = |object: &Value| object.annotation("podfit.io/forecast-history").is_some_and(|it| it.len() > 2000);
    figures.record("Forecasts: added while seeding, MiB", peak("every history to be saved", is_saved) - plain);
    figures.record("Forecasts: added after a restart, MiB", peak("the forecasts", |it| it.is("Forecast")) - plain);
}

async fn answer(Path(call): Path<String>, Query(query): Query<HashMap<String, String>>) -> Json<Value> {
    let point = |at: i64| json!([at, (20 + at % 86_400 / 3600).to_string()]);
    let data = if call == "query_range" {
        let number = |name: &str| query[name].trim_end_matches('s').parse::<f64>().expect("a number") as i64;
        let values: Vec<_> = (number("start")..=number("end")).step_by(number("step") as usize).map(point).collect();
        json!({"resultType": "matrix", "result": [{"metric": {}, "values": values}]})
    } else {
        json!({"resultType": "vector", "result": [{"metric": {}, "value": point(jiff::Timestamp::now().as_second())}]})
    };
    Json(json!({"status": "success", "data": data}))
}
