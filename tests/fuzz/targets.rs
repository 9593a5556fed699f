//! What each fuzz target does with its bytes. A target panics on a fault, and returns whether its
//! parser took the input.

use super::seeds;
use std::io::Cursor;
use stoker::base::Digest;
use stoker::base::document::Document;
use stoker::builder::{diagnose, log, settings, trtexec};
use stoker::decide::World;
use stoker::model::tensor::DType;
use stoker::model::{self, npy, onnx, plan::PlanFile, ultralytics};
use stoker::protocol::chunks::{Chunk, ChunkRequest};
use stoker::protocol::command::{self, Reply, Request};
use stoker::protocol::desired::{Accepted, Desired};
use stoker::protocol::envelope;
use stoker::protocol::question::{Answer, Question};
use stoker::protocol::report::{Presence, Report};
use stoker::release::{Manifest, Prebuilt, Supplement, folder::Index, shapes, supplement::Export};
use stoker::runtime::{Class, fit::Fit};
use stoker::{judge, release::support};

pub struct Target {
    pub name: &'static str,
    pub seeds: fn() -> Vec<Vec<u8>>,
    pub run: fn(&[u8]) -> bool,
}

pub const TARGETS: &[Target] = &[
    Target { name: "onnx", seeds: seeds::models, run: onnx_model },
    Target { name: "plans", seeds: seeds::plans, run: plan },
    Target { name: "manifests", seeds: seeds::manifests, run: manifest },
    Target { name: "samples", seeds: seeds::samples, run: sample },
    Target { name: "logs", seeds: seeds::logs, run: builder_log },
    Target { name: "messages", seeds: || seeds::MESSAGES.clone(), run: message },
];

/// Whatever is accepted must be written so that it reads back the same.
fn document<T: Document>(bytes: &[u8]) -> Option<T> {
    let document = T::parse(bytes).ok()?;
    let written = document.to_compact();
    assert_eq!(T::parse(&written).unwrap().to_compact(), written);
    Some(document)
}

fn use_facts(facts: &onnx::Facts) {
    let _ = (shapes::check(&Default::default(), &facts.interface), facts.is_quantised(), facts.has_fp16());
    let specs = facts.interface.inputs.len() + facts.interface.outputs.len();
    assert_eq!(facts.interface.changes(&Default::default()).len(), specs);
    if let Some(metadata) = ultralytics::from_onnx(&facts.metadata) {
        let _ = ultralytics::labels(&metadata);
        let given: usize = facts.metadata.iter().map(|(key, value)| key.len() + value.len() + 1).sum();
        assert!(ultralytics::prefix(&metadata).len() <= 16 * given);
    }
}

fn onnx_model(bytes: &[u8]) -> bool {
    let _ = model::looks_like_web_page(bytes);
    let Ok(model) = onnx::Model::read(Cursor::new(bytes)) else { return false };
    let recorded = serde_json::to_vec(&model.facts).unwrap();
    assert_eq!(serde_json::from_slice::<onnx::Facts>(&recorded).unwrap(), model.facts);
    use_facts(&model.facts);
    true
}

fn plan(bytes: &[u8]) -> bool {
    let Some(plan) = PlanFile::read(&mut Cursor::new(bytes)).unwrap() else { return false };
    assert_eq!(plan.offset + plan.size, bytes.len() as u64);
    assert!(bytes[plan.offset as usize..].starts_with(plan.magic.as_bytes()));
    let _ = (plan.check_whole(), plan.metadata.as_ref().map(ultralytics::labels));
    seeds::CLASSES.iter().for_each(|class| drop(Fit::of_header(&plan.header, class)));
    true
}

fn use_class(class: &Class) {
    assert!(!class.name().contains(['/', '\0']));
    seeds::CLASSES.iter().for_each(|here| drop(Fit::of_class(class, here)));
}

fn use_prebuilt(plan: &Prebuilt) {
    plan.class.iter().for_each(use_class);
    seeds::CLASSES.iter().for_each(|here| drop(Fit::of_header(&plan.header, here)));
}

fn manifest(bytes: &[u8]) -> bool {
    let manifest = document::<Manifest>(bytes).inspect(|manifest| {
        let _: u64 = manifest.files().iter().map(|file| file.size).sum();
        manifest.plans.iter().for_each(use_prebuilt);
        for class in seeds::CLASSES.iter() {
            let Some(variant) = manifest.variant_for(class) else { continue };
            use_facts(&variant.model);
            let _ = (variant.engine_key(class), support::check(variant, class, None));
            settings::BuildSettings::new(variant, class, &[], None);
        }
    });
    let supplement = document::<Supplement>(bytes).inspect(|supplement| {
        let _: u64 = supplement.files().map(|file| file.size).sum();
        use_class(&supplement.class);
        supplement.plan.iter().for_each(use_prebuilt);
    });
    let export = document::<Export>(bytes).inspect(|export| use_prebuilt(&export.plan));
    manifest.is_some() || supplement.is_some() || export.is_some() || document::<Index>(bytes).is_some()
}

fn sample(bytes: &[u8]) -> bool {
    let Ok(arrays) = npy::parse(bytes.into()) else { return false };
    for (_, tensor) in arrays {
        let elements = tensor.shape().iter().fold(1u64, |count, size| count.saturating_mul(*size));
        assert_eq!(tensor.values().len() as u64, elements);
        assert_eq!(judge::compare(&tensor, &tensor, 0.0, 0.0).is_ok(), judge::check_finite(&tensor).is_ok());
        if let Ok(narrowed) = tensor.clone().into_dtype(DType::Int32) {
            assert!(narrowed.values().eq(tensor.values()));
        }
        let _ = tensor.into_dtype(DType::Float16);
    }
    true
}

fn builder_log(bytes: &[u8]) -> bool {
    let (mut lines, mut kept) = (Vec::new(), log::Log::default());
    log::read_lines(bytes, |line| lines.push(line.to_owned())).unwrap();
    lines.iter().for_each(|line| kept.push(line));
    let text = kept.text();
    let diagnosis = diagnose::diagnose(&text).inspect(|found| {
        assert!((1..=lines.len()).contains(&found.line_number));
        assert!(!found.line.contains(char::is_control) && found.line.chars().count() <= 401);
    });
    let _ =
        (diagnose::explain_exit(&text, bytes.last().map(|status| (*status).into())), log::warnings(&text));
    let understood = [
        diagnosis.is_some(),
        trtexec::output::probe_result(&text, &lines).is_ok(),
        trtexec::output::latencies(bytes).is_ok_and(|times| judge::median(times).is_some()),
        trtexec::output::tensors(bytes).is_ok_and(|tensors| !tensors.is_empty()),
        !judge::layer_precisions(bytes).is_empty(),
    ];
    understood.contains(&true)
}

fn use_desired(desired: Desired) {
    let accepted = Accepted { desired, id: Digest::of(b"") };
    assert_eq!((accepted.supersedes(Some(&accepted)), accepted.fork_from(&accepted)), (Ok(false), None));
    let (mut world, documents, device) = (World::default(), [Some(accepted), None], "cam".parse().unwrap());
    world.adopt(&documents, &device);
    let adopted = world.ledger.clone();
    assert!(
        world.adopt(&documents, &device).is_empty() && world.ledger == adopted,
        "a replay changed something"
    );
}

fn use_report(report: Report) {
    report.runtimes.iter().filter_map(|runtime| runtime.class.as_ref()).for_each(use_class);
    let _ = (report.lasting(), report.as_candidate(&report.device));
}

/// Every document is also read bare, as it would be behind a good signature.
fn message(bytes: &[u8]) -> bool {
    let signed = envelope::unseal(bytes).ok().inspect(|signed| {
        let _ = seeds::KEYS.knows_signer(signed);
        if seeds::KEYS.open::<Desired>(signed).is_ok() {
            let is_seed = |seed: &Vec<u8>| envelope::unseal(seed).is_ok_and(|seed| seed.text == signed.text);
            assert!(seeds::MESSAGES.iter().any(is_seed), "a changed document passed as signed");
        }
    });
    let bare = signed.as_ref().map_or(bytes, |signed| signed.text.as_bytes());
    let understood = [
        document::<Desired>(bare).map(use_desired).is_some(),
        document::<Report>(bare).map(use_report).is_some(),
        document::<Answer>(bare).map(|answer| use_report(answer.report)).is_some(),
        document::<Question>(bare).is_some(),
        document::<Presence>(bytes).is_some(),
        ChunkRequest::from_message(bytes)
            .is_some_and(|asked| Chunk::split(&asked.answer_from(None)).is_some()),
        Chunk::split(bytes).is_some(),
        matches!(command::receive::<Request>(&mut Cursor::new(bytes)), Some(Ok(_))),
        matches!(command::receive::<Reply>(&mut Cursor::new(bytes)), Some(Ok(_))),
    ];
    understood.contains(&true)
}
