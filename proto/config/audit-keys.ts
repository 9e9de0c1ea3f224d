/** Beside a config, with one key a line. `init` writes it and `audit` reads it; the gateway does neither. */
export const AUDIT_KEYS_FILE = "audit-keys.txt";
