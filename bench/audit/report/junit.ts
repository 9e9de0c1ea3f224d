import { type Markup, html as xml } from "../../../proto/report/html.ts";
import type { AuditResult, BoundaryResult } from "../analysis.ts";
import { type Grade, gradeOf } from "./grade.ts";
import { conclusionsOf, explainExperiment, missingWords, questionOf } from "./wording.ts";

interface Case {
  readonly group: string;
  readonly name: string;
  readonly grade: Grade;
  readonly message: string;
}

/** Only a full pass is green. */
const ELEMENTS: Record<Grade, string | undefined> = {
  bounded: undefined,
  "smoke test": "skipped",
  inconclusive: "error",
  leak: "failure",
};

export function junitOf(result: AuditResult): string {
  const cases: Case[] = [
    ...result.boundaries.flatMap((boundary) => casesOf(boundary, result)),
    ...result.experiments.map((experiment) => ({
      group: `experiment.${experiment.experiment}`,
      name: questionOf(experiment, result),
      grade: gradeOf(experiment),
      message: explainExperiment(experiment),
    })),
    ...result.missingExperiments.map((experiment) => ({
      group: `experiment.${experiment}`,
      name: `${experiment}: not run`,
      grade: "inconclusive" as const,
      message: missingWords([experiment]),
    })),
  ];
  const countOf = (wanted: Grade): number => cases.filter(({ grade }) => grade === wanted).length;
  const suite = xml`<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="kvfence audit" tests="${cases.length}" failures="${countOf("leak")}" errors="${countOf("inconclusive")}" skipped="${countOf("smoke test")}">
${cases.map(elementOf)}  </testsuite>
</testsuites>
`;
  // XML has no way to write these.
  return suite.text.toWellFormed().replace(/[^\P{Cc}\n]|[\ufffe\uffff]/gu, " ");
}

function casesOf(boundary: BoundaryResult, result: AuditResult): Case[] {
  const { name, reasons } = boundary;
  return conclusionsOf(boundary, result).flatMap(({ channel, grade, sentence }) => {
    const message = [sentence, ...reasons].join(" ");
    return grade === "silent"
      ? []
      : {
          group: `boundary.${channel.toLowerCase()}`,
          name: `${name}: ${channel.toLowerCase()}`,
          grade,
          message,
        };
  });
}

function elementOf({ group, name, grade, message }: Case): Markup {
  const element = ELEMENTS[grade];
  const outcome = element && xml`<${element} message="${grade}: ${message}"/>`;
  return xml`    <testcase classname="kvfence.${group}" name="${name}">${outcome}</testcase>\n`;
}
