import type { StoreStatus } from "@tierline/core";

const FATAL_PROBLEMS = ["NOT_PRIMARY", "LOG_FAILED", "INTERNAL_ERROR"];

/** What keeps a store from taking any write ever again, until it is opened anew. */
export function fatalProblem({ problem }: StoreStatus): StoreStatus["problem"] {
  return problem && FATAL_PROBLEMS.includes(problem.code) ? problem : undefined;
}
