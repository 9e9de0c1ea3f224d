export const DIRECT = "direct";
export const BARE_PROXY = "bare-proxy";
/** It shares a public prompt behind a marker, and so proves each request. */
export const GATEWAY = "kvfence";
/** The same gateway with `publicMode: copy`, which has nothing to prove. */
export const SALTED_GATEWAY = "kvfence-salted";
/** That gateway again, for streams, under a policy with `obfuscation: false`. */
export const UNFILLED_GATEWAY = "kvfence-unfilled";
/** It shares the public prompt through the plugin. */
export const PLUGIN_GATEWAY = "kvfence-plugin";

export const GATEWAYS = [GATEWAY, SALTED_GATEWAY, UNFILLED_GATEWAY, PLUGIN_GATEWAY];
export const OWN_TARGETS = [DIRECT, BARE_PROXY, ...GATEWAYS];
