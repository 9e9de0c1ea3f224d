apiVersion: v2
name: kvfence
description: An inference gateway that keeps one caller's prompt cache from leaking to another
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
