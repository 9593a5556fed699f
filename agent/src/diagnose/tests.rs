use super::{Blame, Fault, Fault::*, Stage, coverage, diagnose, explain_exit};
use crate::base::Code;
use crate::release::Manifest;
use crate::testing::{class, variant};

const NO_TACTIC: &str = "[E] Error Code 10: Internal Error (Could not find any implementation for node n.)";
const SKIPPED: &str = "[W] Skipping tactic 2 due to insufficient memory on requested size of 640";
const NO_MEMORY: &str = "[E] Error Code 1: Cuda Runtime (out of memory)";
const CONFLICT: &str = "[E] Error Code 4: r: reshape would change volume 8 to 4";

#[track_caller]
fn check(lines: &[&str], expected: Option<Fault>) {
    assert_eq!(diagnose(&lines.join("\n")).map(|found| found.detail), expected, "{lines:#?}");
}

#[test]
fn what_came_before_says_why_no_tactic_was_left() {
    let cases = [
        (&[SKIPPED][..], WorkspaceTooSmall),
        (&[NO_MEMORY, SKIPPED], AllocationFailed),
        (&[SKIPPED, "NvMapMemAllocInternalTagged: 7 error 12", SKIPPED], NvmapAllocationFailed),
        (&["[W] Device memory is insufficient to use tactic.", SKIPPED], TacticsExceedMemory),
        (&["[W] Skipping tactic 1 due to exception CUBLAS_STATUS_NOT_INITIALIZED"], CudaLibraryDoesNotStart),
        (&[NO_MEMORY, SKIPPED, "[I] Engine built in 3 sec."], NoImplementation),
        (&[], NoImplementation),
    ];
    for (before, expected) in cases {
        let log = [before, &[NO_TACTIC]].concat();
        check(&log, Some(expected));
        assert_ne!(diagnose(&log.join("\n")).unwrap().blame, Blame::Release);
    }
}

#[test]
fn a_build_that_goes_on_is_healthy_at_every_point_where_it_has_shown_that() {
    let steps = [
        "&&&& RUNNING TensorRT.trtexec # trtexec --onnx='out of memory.onnx'",
        "[I] No importer registered for op: Nms_TRT. Attempting to import as plugin.",
        "[E] Cannot find plugin: Nms_TRT, version: 1\n[I] Successfully created plugin: Nms_TRT",
        "[V] Parsing node: Segmentation fault detector, Killed or Aborted",
        "[W] Layer c is not supported on DLA, falling back to GPU.",
        "Some tactics do not have sufficient workspace memory to run.",
        &format!("{NO_MEMORY}\n{SKIPPED}"),
        "[E] Error Code: 9: Skipping tactic 0x1 due to exception odd",
        "[I] Calibrated batch 0 in 1 seconds.\n[I] Calibrated batch 1 in 1 seconds.",
        "[E] something never seen\n[I] Engine generation completed in 9 seconds.",
        "&&&& PASSED\n[E] something said on the way out",
    ];
    (1..=steps.len()).for_each(|count| check(&steps[..count], None));
}

#[test]
fn an_error_with_nothing_after_it_is_a_failure_in_every_wrapping() {
    for tag in [
        "[E] [TRT]",
        "[TRT] [E]",
        "[TensorRT] ERROR:",
        "E0131 09:00:00 log.cc:4]",
        "[E:ort, x]",
        "ValueError:",
    ] {
        check(&["[I] fine", &format!("{tag} never seen"), "[I] fine"], Some(Unknown));
    }
    check(&["[I] half a li[01/01/1970-00:00:01] [E] never seen"], Some(Unknown));
    check(&["[W] [TRT] ERROR is only quoted"], None);
}

#[test]
fn the_first_cause_counts_and_a_vague_one_gives_way() {
    check(&["[E] CUDA initialization failure with error: 35.", NO_TACTIC], Some(CudaDoesNotStart));
    check(&["[E] CUDA initialization failure with error: 2. Please check"], Some(AllocationFailed));
    check(
        &["[W] CUDA initialization failure with error: 222.", "Segmentation fault"],
        Some(CudaDoesNotStart),
    );
    check(
        &["[6] Invalid Node - n", "std::bad_alloc", "[E] Failed to parse onnx file"],
        Some(AllocationFailed),
    );
    check(&["[E] Engine deserialization failed", NO_MEMORY], Some(AllocationFailed));
    check(&["ImportError: libnvdla_compiler.so: cannot open shared object file"], Some(DlaCompilerMissing));
    check(&["[E] Layer c is not supported on DLA but GPU fallback is not enabled."], Some(DlaNeedsFallback));
    check(&["run.sh: line 2: 81 Killed  trtexec"], Some(Killed));
    assert_eq!(explain_exit("[I] silence", Some(139)).code, Code::BuilderCrashed);
}

#[test]
fn the_stage_tells_a_broken_model_from_wrong_shapes() {
    check(
        &[CONFLICT, "[E] Failed to parse onnx file", "[E] Building engine failed"],
        Some(InconsistentGraph),
    );
    check(&[CONFLICT, "[E] Building engine failed"], Some(ShapesConflict));
    check(
        &["[W] Dynamic dimensions required, but no shapes were provided.", CONFLICT],
        Some(ShapesDefaulted),
    );
    check(&["[6] Assertion failed: ok && \"This mode is not supported\""], Some(UnsupportedUse));
    check(&["[6] Assertion failed: scale > 0"], Some(ParserRefused));
    let unexplained = diagnose("[E] Failed to parse onnx file").unwrap();
    assert_eq!((unexplained.stage, unexplained.blame), (Some(Stage::Parse), Blame::Unknown));
}

#[test]
fn consequences_blame_nobody_and_a_failing_library_blames_the_device() {
    check(&["[E] never seen", "[E] Network must have at least one output"], Some(Unknown));
    check(&["[E] 1: [a.h::~Context::3] Error Code 1: Myelin (on the way out)"], None);
    check(
        &["[E] Myelin (Compiled against cuBLAS 2 but running against cuBLAS 1.)"],
        Some(CudaLibraryDoesNotStart),
    );
    let cudnn = "[E] Error Code 1: Cudnn (CUDNN_STATUS_EXECUTION_FAILED)";
    check(&[cudnn, "[E] Building engine failed"], Some(CudaLibraryFailed));
    check(&[cudnn, "[E] Error occurred during inference"], Some(GpuFault));
    check(&["[E] Layer c failed validation"], Some(UnsupportedUse));
}

#[test]
fn the_name_tells_an_operator_from_a_plugin() {
    let cases = [
        ("Mod", OperatorNotImported),
        ("ATen", OperatorNotImported),
        ("FusedGemm", OnnxRuntimeOperator),
        ("Dcn", PluginNotFound),
    ];
    for (name, expected) in cases {
        let node = format!("[E] While parsing node number 12 [{name} -> \"y\"]:");
        check(
            &[&node, "[8] Assertion failed: creator && \"Plugin not found\"", "op_type: \"Relu\""],
            Some(expected),
        );
    }
}

fn manifest(variants: &[(&str, &str)]) -> Manifest {
    let variants = variants.iter().map(|(when, operators)| {
        let mut variant = variant(1);
        variant.when.extend(when.parse());
        variant.model.operators = operators.split(' ').map(Into::into).collect();
        variant
    });
    Manifest {
        members: Default::default(),
        name: "det".parse().unwrap(),
        version: "1".parse().unwrap(),
        samples: vec![],
        variants: variants.collect(),
        plans: vec![],
        side_files: vec![],
        max_latency_ms: None,
        interface_change: false,
        needs: Default::default(),
    }
}

#[test]
fn operators_are_warned_of_only_where_they_are_lacking() {
    let late = manifest(&[("", "Conv Mish")]);
    assert!(
        coverage::notes(&late)[0]
            .starts_with("On JetPack 6.0 it may not build: TensorRT before 10.0 lacks Mish")
    );
    let count = |manifest, version| coverage::cautions(manifest, &[class(version), class(version)]).len();
    assert_eq!([count(&late, "8.6.2.3"), count(&late, "10.0.1.6")], [1, 0]);

    let provided_for = manifest(&[("tensorrt<10.0", "Conv TRT::EfficientNMS_TRT"), ("", "Conv Mish")]);
    assert_eq!((coverage::notes(&provided_for), count(&provided_for, "8.2.1.9")), (vec![], 0));

    let foreign = manifest(&[("", "Det com.microsoft::GroupNorm com.microsoft::QuantizeLinear mmcv::Dcn")]);
    let notes = coverage::notes(&foreign);
    assert_eq!(notes.len(), 3);
    for (note, hint) in notes.iter().zip(["lacks Det,", "uses com.microsoft::GroupNorm;", "--plugin"]) {
        assert!(note.contains(hint), "{note}");
    }
}
