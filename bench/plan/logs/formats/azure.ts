import type { Format } from "./format.ts";

/** The LLM inference traces of Azure/AzurePublicDataset. */
export const azure: Format = {
  title: "an Azure trace",
  signature: "TIMESTAMP, ContextTokens, GeneratedTokens",
  columns: { time: ["TIMESTAMP"], input: ["ContextTokens"], output: ["GeneratedTokens"] },
  recognizes: (first) => first.has("TIMESTAMP", "ContextTokens", "GeneratedTokens"),
};
