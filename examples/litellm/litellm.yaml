# One entry serves every team. Keep kvfence_caller.py beside this file, and set KVFENCE_URL (ending
# in /v1), KVFENCE_PROXY_KEY and LITELLM_MASTER_KEY. docs/operate/other-gateways.md explains it.
model_list:
  - model_name: chat
    litellm_params:
      model: openai/chat
      api_base: os.environ/KVFENCE_URL
      # The callback adds the real key, so kvfence refuses any request that gets past the callback.
      api_key: set-by-kvfence-caller
      allowed_openai_params: [user]

litellm_settings:
  callbacks: [kvfence_caller.callback]

router_settings:
  # kvfence retries by itself, and a second try would count against the caller's limits.
  num_retries: 0
  # One team's 429 would otherwise close the entry to every team.
  disable_cooldowns: true

general_settings:
  master_key: os.environ/LITELLM_MASTER_KEY
