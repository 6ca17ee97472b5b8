//! Judges a script: each part against the rules and grants, then the strictest part against the mode.

use crate::rules::{Certainty, Hit};
use crate::safe::{self, Safety};
use crate::shell::word::join;
use crate::shell::{Part, Role, Script, Word, shorten};
use crate::{
    AskForApproval, Basis, CommandGrants, Decision, ExecApprovalRequirement, PartStatus, PartVerdict, Rule, RuleSet,
    Verdict, git, prefix,
};

/// How many uncovered parts a reason names.
const NAMED_PARTS: usize = 3;

/// Everything besides the command that a verdict depends on.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub mode: AskForApproval,
    pub rules: &'a [&'a RuleSet],
    pub grants: &'a CommandGrants,
    pub cwd: &'a str,
    /// Whether more can be typed into the command later.
    pub interactive: bool,
    /// The prefix that the model proposes to have remembered.
    pub prefix_rule: Option<&'a [String]>,
}

/// What was found about one part.
struct Finding<'a> {
    part: &'a Part,
    safety: Safety,
    /// The restricting rules that no grant answers, strictest first.
    restrictions: Vec<Hit<'a>>,
    allowed_by: Option<Basis>,
    /// It is a push or a fetch that would ask, if the gate did not judge it instead.
    is_left_to_the_gate: bool,
}

/// Decides what must happen before a script may run.
pub fn check(script: &Script, context: &Context<'_>) -> Verdict {
    // With a terminal, a bare shell or interpreter runs whatever is typed, so a grant given without one does not count.
    let takes_code = context.interactive && script.parts.iter().any(|part| prefix::reads_code(&part.words));
    let script_grant = context.grants.exact(|| script.canonical().to_owned(), context.cwd, takes_code);
    let keeps_its_folder = !script.parts.iter().any(Part::changes_folder);
    let findings = script.parts.iter().map(|part| Finding::new(part, script_grant, keeps_its_folder, context));
    let findings: Vec<Finding<'_>> =
        findings.filter(|finding| finding.part.role != Role::Watched || !finding.restrictions.is_empty()).collect();

    // It is not known which part tried to write, so none of them passes as one that only reads.
    let tolerated = (!script.tried_to_write).then(|| tolerated(&findings, context.mode));
    let parts: Vec<PartVerdict> = findings.iter().map(|finding| finding.explain(tolerated)).collect();
    let strictest = (0..parts.len()).rev().max_by_key(|at| (parts[*at].status, findings[*at].reviewers()));
    let mut verdict = Verdict {
        requirement: ExecApprovalRequirement::Skip,
        known_safe: false,
        repository_only: false,
        rehearse: false,
        decided_by: Basis::Mode { mode: context.mode },
        prompted: false,
        reviewers: 1,
        suggested_prefix: None,
        parts,
    };
    if script.too_deep {
        let reason = "command rejected: it is too long or nested too deeply to check; split it into simpler commands";
        verdict.requirement = ExecApprovalRequirement::Forbidden { reason: reason.to_owned() };
        verdict.decided_by = Basis::Limit;
    } else if let Some(at) = strictest
        && verdict.parts[at].status != PartStatus::Covered
    {
        verdict.decide_uncovered(script, &findings[at], context);
    } else {
        if tolerated == Some(Safety::Unproven) {
            verdict.repository_only = findings.iter().any(|finding| finding.is_left_to_the_gate);
            verdict.known_safe = !verdict.repository_only;
        }
        let mut bases = verdict.parts.iter().filter_map(|part| part.basis.as_ref());
        verdict.decided_by = bases.find(|basis| **basis != Basis::KnownSafe).cloned().unwrap_or(Basis::KnownSafe);
    }
    verdict
}

/// The least safe kind of part that needs no rule.
///
/// In the read-only view that is anything on the known-safe list. Beside an allowed command, the list is not enforced:
/// a part must then read for certain, and git may run its configured programs only next to tools that run the project's
/// code anyway.
fn tolerated(findings: &[Finding<'_>], mode: AskForApproval) -> Safety {
    // Where it would run unasked in any case, a command that might write is better not made to fail.
    let unasked = matches!(mode, AskForApproval::OnEscalation | AskForApproval::Never);
    let worst = findings.iter().map(|finding| finding.safety).max();
    if worst <= Some(if unasked { Safety::Configurable } else { Safety::Unproven }) {
        Safety::Unproven
    } else if findings.iter().any(|finding| finding.safety == Safety::Unsafe && safe::is_simple_tool(finding.part)) {
        Safety::Reads
    } else {
        Safety::Configurable
    }
}

/// The `prompt` and `forbidden` rules that match a part. The built-in ones give way to any rule that allows it.
pub(crate) fn restrictions<'a>(rules: &[&'a RuleSet], part: &'a Part) -> Vec<Hit<'a>> {
    let mut hits: Vec<Hit<'a>> = rules.iter().flat_map(|set| set.restrictions(part)).collect();
    let mut built_in =
        RuleSet::built_in().restrictions(part).filter(|hit| hit.certainty == Certainty::Certain).peekable();
    if built_in.peek().is_some() && rules.iter().all(|set| set.allowance(part).is_none()) {
        hits.extend(built_in);
    }
    hits
}

impl<'a> Finding<'a> {
    fn new(part: &'a Part, script_grant: Option<&'a str>, keeps_its_folder: bool, context: &Context<'a>) -> Self {
        let allowance = context.rules.iter().find_map(|set| set.allowance(part));
        let mut restrictions = restrictions(context.rules, part);
        restrictions.sort_by_key(|hit| std::cmp::Reverse((hit.forbids(), hit.rule.reviewers, hit.rule.prefix.len())));

        // What a bare shell or interpreter does depends on what it is fed, which its words do not show.
        let literal = || {
            let is_plain = part.obstacle.is_none() && part.writes.is_none() && part.words.iter().all(Word::is_literal);
            keeps_its_folder && is_plain && !prefix::reads_code(&part.words)
        };
        let spelled = || join(part.words.iter().map(|word| word.text.as_str()));
        let exact = script_grant.or_else(|| context.grants.exact(spelled, context.cwd, false).filter(|_| literal()));
        let answerable = |hit: &Hit<'_>| !hit.forbids() && hit.rule.reviewers == 1 && context.mode.can_ask();
        let answers = |prefix: &[&str]| {
            let words: Vec<Word> = prefix.iter().map(|text| Word::literal(text)).collect();
            restrictions.iter().all(|hit| hit.rule.decision == Decision::Prompt && hit.rule.restricts(&words).is_some())
        };
        let by_prefix =
            || context.grants.prefixes(part).into_iter().find(|(_, prefix)| answers(prefix)).map(|(id, _)| id);
        let grant = if restrictions.iter().all(answerable) { exact.or_else(by_prefix) } else { None };

        let by_rule = if restrictions.is_empty() { allowance.map(|hit| hit.basis()) } else { None };
        if grant.is_some() {
            restrictions.clear();
        }
        let allowed_by = by_rule.or(grant.map(|id| Basis::Grant { id: id.to_owned() }));
        let would_ask = matches!(context.mode, AskForApproval::OnRequest | AskForApproval::OnChange);
        let is_left_to_the_gate = would_ask && allowed_by.is_none() && git::only_exchanges(part);
        // Like git's readers, it runs whatever hooks and helpers the repository has.
        let safety = if is_left_to_the_gate { Safety::Configurable } else { safe::safety(part) };
        Self { part, safety, restrictions, allowed_by, is_left_to_the_gate }
    }

    fn reviewers(&self) -> u8 {
        self.restrictions.first().map_or(1, |hit| hit.rule.reviewers)
    }

    fn explain(&self, tolerated: Option<Safety>) -> PartVerdict {
        let (status, basis, explanation) = match (self.restrictions.first(), &self.allowed_by) {
            (Some(hit), _) => {
                let (status, verb) = match hit.certainty {
                    _ if hit.forbids() => (PartStatus::Forbidden, "forbids it"),
                    Certainty::Certain => (PartStatus::Prompt, "asks about it"),
                    Certainty::Possible => {
                        (PartStatus::Prompt, "may match it, depending on a word that is not known yet")
                    }
                };
                let why = hit.rule.justification.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
                (status, Some(hit.basis()), format!("{} {verb}{why}", hit.basis()))
            }
            (None, Some(basis)) => (PartStatus::Covered, Some(basis.clone()), format!("{basis} allows it")),
            _ if Some(self.safety) <= tolerated && self.is_left_to_the_gate => (
                PartStatus::Covered,
                Some(Basis::Gate),
                "the gate judges what it sends and where it connects".to_owned(),
            ),
            _ if Some(self.safety) <= tolerated => {
                (PartStatus::Covered, Some(Basis::KnownSafe), "it only reads".to_owned())
            }
            _ => (PartStatus::Uncovered, None, self.why_uncovered()),
        };
        PartVerdict { span: self.part.span.clone(), command: self.part.label(), status, basis, explanation }
    }

    fn why_uncovered(&self) -> String {
        match (&self.part.obstacle, &self.part.writes, self.safety) {
            (Some((_, why)), ..) => why.clone(),
            (_, Some(file), _) => format!("it writes to {file}, and no rule or grant covers it"),
            (.., Safety::Configurable) => {
                format!(
                    "{}'s configuration can run programs, so it is safe only among commands that read",
                    self.part.program()
                )
            }
            (.., Safety::Unproven) => {
                "it depends on a value that is not known yet, so it is safe only among commands that read".into()
            }
            _ => "no rule or grant covers it".to_owned(),
        }
    }
}

impl Verdict {
    /// Fills in the verdict of a script whose strictest part, `finding`, is not covered.
    fn decide_uncovered(&mut self, script: &Script, finding: &Finding<'_>, context: &Context<'_>) {
        use ExecApprovalRequirement::{Forbidden, NeedsApproval, Skip};
        let (command, mode) = (shorten(script.text()), context.mode);
        let rule = finding.restrictions.first();
        if rule.is_some() && matches!(mode, AskForApproval::OnEscalation | AskForApproval::Never) {
            self.leave_uncovered_parts_to(mode);
        }
        let refused = |why: String| {
            let reason = format!("`{command}` rejected: {why}, and the approval mode is \"{}\"", mode.label());
            Forbidden { reason }
        };
        self.requirement = match (rule, mode) {
            (Some(hit), _) if hit.forbids() => Forbidden { reason: hit.refusal(&command) },
            (Some(_), _) if !mode.can_ask() => refused(self.name_parts(PartStatus::Prompt)),
            (Some(_), _) => NeedsApproval { reason: self.name_parts(PartStatus::Uncovered) },
            (None, AskForApproval::OnEscalation | AskForApproval::Never) => Skip,
            (None, AskForApproval::Always) => refused(self.name_parts(PartStatus::Uncovered)),
            (None, _) => NeedsApproval { reason: self.name_parts(PartStatus::Uncovered) },
        };
        if let Some(hit) = rule {
            self.decided_by = hit.basis();
        }
        if matches!(self.requirement, NeedsApproval { .. }) {
            self.prompted = rule.is_some();
            self.rehearse = mode == AskForApproval::OnChange && !self.prompted;
            self.reviewers = finding.reviewers();
            let prompts: Vec<&Rule> = finding.restrictions.iter().map(|hit| hit.rule).collect();
            if self.reviewers == 1 {
                self.suggested_prefix = prefix::suggest(finding.part, &prompts, context.prefix_rule);
            }
        }
    }

    /// Marks the parts that no rule speaks of as covered by a mode which runs such parts unasked.
    fn leave_uncovered_parts_to(&mut self, mode: AskForApproval) {
        let basis = Basis::Mode { mode };
        for part in self.parts.iter_mut().filter(|part| part.status == PartStatus::Uncovered) {
            part.status = PartStatus::Covered;
            part.explanation = format!("{basis} allows it");
            part.basis = Some(basis.clone());
        }
    }

    /// Names the parts that are at least this strict, strictest first.
    fn name_parts(&self, least: PartStatus) -> String {
        let mut parts: Vec<&PartVerdict> = self.parts.iter().filter(|part| part.status >= least).collect();
        parts.sort_by_key(|part| std::cmp::Reverse(part.status));
        let name = |part: &&PartVerdict| format!("`{}` requires approval: {}", part.command, part.explanation);
        let mut named: Vec<String> = parts.iter().take(NAMED_PARTS).map(name).collect();
        if parts.len() > NAMED_PARTS {
            named.push(format!("so do {} more parts", parts.len() - NAMED_PARTS));
        }
        named.join("; ")
    }
}
