//! The fleet's operator and a forger, and the truth about all that they have made.

use crate::sets::SET;
use fastrand::Rng;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;
use stoker::base::{Digest, FileRef, Name, document::Document};
use stoker::model::plan::Header;
use stoker::protocol::desired::{Desired, Rule, Target};
use stoker::protocol::envelope;
use stoker::protocol::orders::{Order, Orders};
use stoker::protocol::selector::Selector;
use stoker::release::keys::{Signed, SigningKey};
use stoker::release::{Manifest, Prebuilt, Supplement, Variant};
use stoker::runtime::Class;

pub const FLEET: &str = "default";
pub const MODELS: [&str; 2] = ["det", "seg"];
pub const DEVICE: &str = "cam";

pub static KEY: LazyLock<SigningKey> = LazyLock::new(|| golden_key("ops.key"));
static STRANGERS_KEY: LazyLock<SigningKey> = LazyLock::new(|| golden_key("state/device.key"));

fn golden_key(name: &str) -> SigningKey {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/1").join(name);
    SigningKey::load(&path, || panic!("it has no password")).unwrap()
}

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub fn one_in(count: u32, random: &mut Rng) -> bool {
    random.u32(..count) == 0
}

/// Mostly the same one, so that prebuilt plans often fit.
pub fn any_class(random: &mut Rng) -> Class {
    let sm_count = if one_in(4, random) { 4 } else { 8 };
    let tensorrt = if one_in(4, random) { "10.7.0.23" } else { "10.3.0.30" };
    let gpu = json!({"model": "p3767-0003", "ram_gib": 8, "sm_count": sm_count, "compute_capability": "8.7"});
    serde_json::from_value(
        json!({"gpu": gpu, "arch": "aarch64", "flavour": "tensorrt", "tensorrt": tensorrt}),
    )
    .unwrap()
}

fn sign(text: String, is_genuine: bool, random: &mut Rng) -> Signed {
    match random.u8(..3) {
        _ if is_genuine => KEY.sign(text).unwrap(),
        0 => STRANGERS_KEY.sign(text).unwrap(),
        1 => Signed { signature: KEY.sign(format!("{text} ")).unwrap().signature, text },
        _ => Signed { text, signature: String::new() },
    }
}

fn text_of(document: &impl Document) -> String {
    String::from_utf8(document.to_compact()).unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nature {
    Sound,
    Unbuildable,
    GivesWrongOutputs,
    BreaksTheApp,
}

#[derive(Clone)]
pub struct Release {
    pub signed: Signed,
    pub manifest: Manifest,
    pub nature: Nature,
    pub is_forged: bool,
    pub supplements: Vec<Signed>,
}

pub struct Plan {
    pub class: Class,
    pub works: bool,
}

#[derive(Clone)]
pub struct Message {
    /// It comes on the device's own topic.
    pub own: bool,
    pub payload: Vec<u8>,
    /// `None` for what the device must not obey.
    pub genuine: Option<Desired>,
}

#[derive(Default)]
struct Draft {
    models: BTreeMap<Name, Target>,
    rules: BTreeMap<Name, Vec<Rule>>,
    orders: BTreeMap<Name, Orders>,
    withdrawn: Vec<Digest>,
}

#[derive(Debug)]
pub enum Change {
    /// No target takes the model out of the document.
    Everyone(Option<Target>),
    Some(Selector, Target),
    Order(Order),
    /// Withdraws the model's release, and puts this in its place.
    Withdrawal(Option<Target>),
}

#[derive(Default)]
pub struct Operator {
    pub releases: BTreeMap<Digest, Release>,
    pub plans: BTreeMap<Digest, Plan>,
    /// The releases and plans that the operator, or someone on the device, stands behind.
    pub vouched: BTreeSet<Digest>,
    pub sent: Vec<Message>,
    /// For the fleet, and for the device.
    documents: [Draft; 2],
    serial: u64,
}

impl Operator {
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn new_file(&mut self) -> FileRef {
        FileRef::of(&self.next_serial().to_le_bytes())
    }

    fn prebuilt(&mut self, random: &mut Rng) -> Prebuilt {
        let (file, class) = (self.new_file(), any_class(random));
        self.plans.insert(file.sha256, Plan { class: class.clone(), works: !one_in(5, random) });
        let tensorrt = Some(class.tensorrt.clone());
        let header = Header { flavour: class.flavour, tensorrt, compute_capability: None, sm_count: None };
        Prebuilt { file, class: Some(class), header, plugins: vec![], metadata: None }
    }

    /// A `flawless` release is one that any device can build and take.
    pub fn release(&mut self, model: &Name, flawless: bool, random: &mut Rng) -> Digest {
        if &**model == SET {
            let (version, is_forged) =
                (name(&self.next_serial().to_string()), !flawless && one_in(7, random));
            let (manifest, nature) = self.set(version, flawless, random);
            return self.keep(manifest, nature, is_forged, random);
        }
        let mut flaw = |odds| !flawless && one_in(odds, random);
        let (is_forged, plans_alone, other_interface, shares_weights) = (flaw(7), flaw(7), flaw(12), flaw(3));
        let flaws = [Nature::Unbuildable, Nature::GivesWrongOutputs, Nature::BreaksTheApp];
        let nature = flaws.into_iter().find(|_| flaw(10)).unwrap_or(Nature::Sound);
        let mut variant = Variant {
            when: vec![],
            onnx: if shares_weights { FileRef::of(&[other_interface.into()]) } else { self.new_file() },
            external_data: vec![],
            model: Default::default(),
            recipe: Default::default(),
        };
        let output = json!({"name": "y", "dtype": "float32", "shape": [if other_interface { 3 } else { 2 }]});
        variant.model.interface.outputs.push(serde_json::from_value(output).unwrap());
        let tensor = json!({"dtype": "int64", "shape": [], "file": self.new_file()});
        let sample =
            json!({"inputs": {"x": tensor}, "outputs": {"y": {"tensor": tensor, "atol": 0, "rtol": 0}}});
        let manifest = Manifest {
            name: model.clone(),
            version: name(&self.next_serial().to_string()),
            variants: if plans_alone { vec![] } else { vec![variant] },
            plans: (0..2).filter(|_| plans_alone).map(|_| self.prebuilt(random)).collect(),
            side_files: vec![],
            samples: Vec::from_iter(
                (flawless || random.bool()).then(|| serde_json::from_value(sample).unwrap()),
            ),
            max_latency_ms: None,
            interface_change: flawless,
            needs: Default::default(),
            members: Default::default(),
        };
        let id = self.keep(manifest, nature, is_forged, random);
        (0..random.u8(..3)).for_each(|_| self.supplement(id, random));
        id
    }

    fn keep(&mut self, manifest: Manifest, nature: Nature, is_forged: bool, random: &mut Rng) -> Digest {
        let signed = sign(text_of(&manifest), !is_forged, random);
        let id = signed.id();
        self.releases.insert(id, Release { signed, manifest, nature, is_forged, supplements: vec![] });
        if !is_forged {
            self.vouch_for(id);
        }
        id
    }

    pub fn vouch_for(&mut self, release: Digest) {
        let plans = self.releases[&release].manifest.plans.iter().map(|plan| plan.file.sha256);
        self.vouched.extend(plans.chain([release]));
    }

    pub fn supplement(&mut self, release: Digest, random: &mut Rng) {
        let (plan, is_genuine) = (self.prebuilt(random), !one_in(4, random));
        if is_genuine {
            self.vouched.insert(plan.file.sha256);
        }
        let supplement = Supplement {
            release,
            class: plan.class.clone().unwrap(),
            plan: Some(plan).filter(|_| !one_in(4, random)),
            timing_cache: one_in(3, random).then(|| self.new_file()),
        };
        let signed = sign(text_of(&supplement), is_genuine, random);
        self.releases.get_mut(&release).unwrap().supplements.push(signed);
    }

    pub fn earlier_release(&self, model: &Name, random: &mut Rng) -> Option<Digest> {
        let of_model = self.releases.iter().filter(|(_, release)| release.manifest.name == *model);
        random.choice(of_model.map(|(id, _)| *id).collect::<Vec<_>>())
    }

    /// No release asks for the model's removal.
    pub fn target(&self, release: Option<Digest>, stage: bool) -> Target {
        let Some(made) = release.map(|id| &self.releases[&id]) else {
            return Target { remove: true, ..Target::default() };
        };
        Target {
            version: Some(made.manifest.version.clone()),
            release,
            stage,
            urls: vec![format!("https://models.example/{}", made.manifest.version)],
            supplements: made.supplements.iter().map(Signed::id).collect(),
            ..Target::default()
        }
    }

    fn desired(&mut self, own: bool) -> Desired {
        let (generation, draft) = (self.next_serial(), &self.documents[usize::from(own)]);
        let document = json!({
            "fleet": FLEET, "device": own.then_some(DEVICE), "generation": generation, "parent": null,
            "models": draft.models, "rules": draft.rules, "orders": draft.orders, "withdrawn": draft.withdrawn,
        });
        serde_json::from_value(document).unwrap()
    }

    pub fn publish(&mut self, own: bool, model: &Name, change: Change) -> Message {
        let draft = &mut self.documents[usize::from(own)];
        let current = draft.models.get(model).and_then(|target| target.release);
        draft.withdrawn.extend(current.filter(|_| matches!(change, Change::Withdrawal(_))));
        match change {
            Change::Everyone(target) | Change::Withdrawal(target) => {
                draft.rules.remove(model);
                draft.models.remove(model);
                draft.models.extend(target.map(|target| (model.clone(), target)));
            }
            Change::Some(select, target) => {
                draft.rules.entry(model.clone()).or_default().push(Rule { select, target })
            }
            Change::Order(order) => draft.orders.entry(model.clone()).or_default().give(
                order,
                Vec::from_iter(current),
                self.serial + 1,
            ),
        }
        let desired = self.desired(own);
        let payload = envelope::seal(&KEY.sign(text_of(&desired)).unwrap()).unwrap();
        self.sent.push(Message { own, payload, genuine: Some(desired) });
        self.sent[self.sent.len() - 1].clone()
    }

    /// Badly signed, or well signed for someone else.
    pub fn forge(&mut self, model: &Name, target: Target, random: &mut Rng) -> Message {
        let own = random.bool();
        let mut desired = self.desired(own);
        desired.models.insert(model.clone(), target);
        let way = random.u8(..4);
        match way {
            0 => desired.fleet = name("other"),
            1 => desired.device = (!own || random.bool()).then(|| name("other")),
            _ => {}
        }
        let payload = envelope::seal(&sign(text_of(&desired), way < 2, random)).unwrap();
        Message { own, payload, genuine: None }
    }
}
