import { expect, test } from "vitest";
import { DIALECTS } from "../request/dialects.ts";
import { parseEngineLoad } from "./engine-load.ts";

const VLLM = `# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0",model_name="a model"} 3.0
vllm:num_requests_running{engine="1",model_name="a model"} 7.0
vllm:num_requests_waiting_by_reason{engine="1",model_name="a model",reason="capacity"} 9.0
vllm:num_requests_waiting{engine="0",model_name="a model"} 0.0
vllm:num_requests_waiting{engine="1",model_name="a model"} 2.0
vllm:kv_cache_usage_perc{engine="0",model_name="a model"} 2.5e-01
vllm:kv_cache_usage_perc{engine="1",model_name="a model"} 0.5
`;
const SGLANG = `sglang_num_running_reqs{dp_rank="0"} 4
sglang_num_waiting_reqs{dp_rank="0"} 1
sglang_token_usage{dp_rank="0"} 0.75
`;

test.each([
  ["vllm", undefined, VLLM, { running: 3, waiting: 0, cacheUse: 0.25 }],
  ["vllm", 1, VLLM, { running: 7, waiting: 2, cacheUse: 0.5 }],
  ["vllm", 2, VLLM, undefined],
  ["vllm", 1, VLLM.replace("7.0", "NaN"), undefined],
  ["sglang", 0, SGLANG, { running: 4, waiting: 1, cacheUse: 0.75 }],
])("%s's gauges are read for rank %s", (engine, rank, text, load) => {
  expect(parseEngineLoad(text, DIALECTS[engine].loadGauges, rank)).toEqual(load);
});
