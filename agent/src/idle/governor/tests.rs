use super::*;

/// Runs a builder that saturates the GPU for 20 s, beside an app that starts at `app_from`.
/// Returns the governor, the share of time that the builder ran, and when it last did.
fn simulate(company: Company, app_from: u64, may_disturb: bool) -> (Governor, f64, u64) {
    with_sysfs(company, 50, |now| if now >= app_from { 25.0 } else { 0.0 }, may_disturb)
}

/// The builder's kernels run on for `queued_ms` after it is stopped.
fn with_sysfs(
    company: Company,
    queued_ms: u64,
    others: impl Fn(u64) -> f64,
    may_disturb: bool,
) -> (Governor, f64, u64) {
    let mut governor = Governor::new(0, 10.0);
    let (mut ticks_run, mut last_run) = (0, 0);
    for now in (0..20_000).step_by(20) {
        if governor.is_running() {
            (ticks_run, last_run) = (ticks_run + 1, now);
        }
        let percent = if now < last_run + queued_ms { 99.0 } else { others(now) };
        let gpu = Some(GpuSample { percent, company, settles_ms: 60, settles_at_worst_ms: None });
        governor.observe(Observation { now, may_disturb, gpu, ..Observation::default() });
    }
    (governor, f64::from(ticks_run) / 1000.0, last_run)
}

#[test]
fn the_builders_own_load_never_makes_it_yield() {
    let (governor, share, _) = simulate(Company::Possible, u64::MAX, false);
    assert!(governor.pause_reason().is_none() && !governor.contended && share > 0.85, "{share}");
    assert_eq!(simulate(Company::Nobody, u64::MAX, false).1, 1.0);
}

#[test]
fn it_yields_within_three_seconds_whenever_the_app_returns() {
    for app_from in (3000..7000).step_by(70) {
        let (governor, _, last_run) = simulate(Company::Possible, app_from, false);
        assert!(governor.pause_reason().is_some() && last_run < app_from + 3000, "{app_from}: {last_run}");
    }
}

#[test]
fn kernels_that_the_builder_had_queued_are_not_the_app() {
    for (queued_ms, may_disturb) in [(300, false), (1900, false), (1900, true)] {
        let (governor, share, _) = with_sysfs(Company::Possible, queued_ms, |_| 0.0, may_disturb);
        assert!(
            governor.pause_reason().is_none() && !governor.contended && share > 0.4,
            "{queued_ms}: {share}"
        );
    }
}

#[test]
fn a_blip_while_it_listens_is_not_the_app_but_an_app_that_works_in_bursts_is() {
    for offset in (0..5000).step_by(40) {
        let yields = |period: u64, length| {
            let load = |now| if (now + offset) % period < length { 90.0 } else { 0.0 };
            with_sysfs(Company::Possible, 50, load, false).0.pause_reason().is_some()
        };
        assert!(!yields(5000, 200) && yields(100, 40), "{offset}");
    }
}

/// A GPU as NVML shows it: the mean load of the last whole period.
#[derive(Clone, Copy)]
struct Nvml {
    period_ms: u64,
    company: Company,
    builder_percent: f64,
    app_from: u64,
    app_percent: f64,
}

const IDLE_APP: Nvml =
    Nvml { period_ms: 200, company: Company::Unseen, builder_percent: 40.0, app_from: 0, app_percent: 0.0 };

impl Nvml {
    /// As `simulate`, for a minute.
    fn simulate(self, may_disturb: bool) -> (Governor, f64, u64) {
        let (mut governor, mut sum, mut percent) = (Governor::new(0, 10.0), 0.0, 0.0);
        let (mut ticks_run, mut last_run) = (0, 0);
        for now in (0..60_000).step_by(20) {
            if governor.is_running() {
                (ticks_run, last_run, sum) = (ticks_run + 1, now, sum + self.builder_percent);
            }
            sum += if now >= self.app_from { self.app_percent } else { 0.0 };
            if now % self.period_ms == 0 {
                percent = std::mem::take(&mut sum) / (self.period_ms / 20) as f64;
            }
            let gpu = GpuSample {
                percent,
                company: self.company,
                settles_ms: 450,
                settles_at_worst_ms: Some(2100),
            };
            governor.observe(Observation { now, may_disturb, gpu: Some(gpu), ..Observation::default() });
        }
        (governor, f64::from(ticks_run) / 3000.0, last_run)
    }
}

#[test]
fn a_gpu_that_reports_whole_seconds_does_not_pass_the_builder_off_as_an_app() {
    for company in [Company::Possible, Company::Unseen, Company::Active] {
        for (builder_percent, app_percent) in [(40.0, 0.0), (40.0, 25.0), (100.0, 0.0), (100.0, 25.0)] {
            let gpu = Nvml { period_ms: 1000, company, builder_percent, app_percent, ..IDLE_APP };
            let yields = gpu.simulate(false).0.pause_reason().is_some();
            assert_eq!(yields, app_percent > 0.0, "{company:?}, {builder_percent}");
        }
    }
}

#[test]
fn an_app_that_only_holds_a_context_costs_the_build_little() {
    for (may_disturb, least_share) in [(false, 0.88), (true, 0.97)] {
        let (governor, share, _) = IDLE_APP.simulate(may_disturb);
        assert!(governor.pause_reason().is_none() && !governor.contended && share > least_share, "{share}");
    }
}

#[test]
fn the_app_is_found_in_time_whatever_the_per_process_figures_show() {
    let with_each_company =
        |timing| [Company::Possible, Company::Unseen, Company::Active].map(|company| (company, timing));
    for (company, (period_ms, within_ms)) in
        [(200, 3000), (1000, 4500)].into_iter().flat_map(with_each_company)
    {
        for app_from in (3000..9000).step_by(60) {
            let gpu = Nvml { period_ms, company, app_from, app_percent: 25.0, ..IDLE_APP };
            let (governor, _, last_run) = gpu.simulate(false);
            assert!(
                governor.pause_reason().is_some() && last_run < app_from + within_ms,
                "{app_from}: {last_run}"
            );
            assert!(gpu.simulate(true).0.contended);
        }
    }
}

#[test]
fn an_app_that_they_show_is_heard_at_once() {
    let (_, _, last_run) = Nvml { company: Company::Active, app_percent: 25.0, ..IDLE_APP }.simulate(false);
    assert!(last_run < 500, "{last_run}");
}

#[test]
fn a_process_too_light_to_count_does_not_keep_the_builder_listening() {
    let (governor, share, _) =
        Nvml { company: Company::Active, app_percent: 3.0, ..IDLE_APP }.simulate(false);
    assert!(governor.pause_reason().is_none() && share > 0.65, "{share}");
}

#[test]
fn a_forced_build_goes_on_and_is_marked() {
    let (governor, share, _) = simulate(Company::Possible, 0, true);
    assert!(governor.contended && share > 0.79);
}

#[test]
fn a_hold_pauses_even_a_forced_build_until_it_ends() {
    let mut governor = Governor::new(0, 10.0);
    governor.observe(Observation {
        must_pause: Some("held".into()),
        may_disturb: true,
        ..Observation::default()
    });
    assert_eq!(governor.pause_reason(), Some("held"));
    (1..3).for_each(|now| governor.observe(Observation { now, ..Observation::default() }));
    assert!(governor.is_running());
}
