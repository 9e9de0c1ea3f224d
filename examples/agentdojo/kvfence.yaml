listen: 127.0.0.1:0
secret: ${SECRET}
state: ${STATE}
witness: ${STATE}/witness.json
logLevel: error
models:
  # The scripted model has no cache to probe.
  planner: { engine: openai, urls: ["${MODEL_URL}"], cache: none, verify: false }
keys:
  - { key: "${OPEN_KEY}", tenant: acme, user: alice }
  - { key: "${GUARDED_KEY}", tenant: acme, user: bob, policy: guarded }

# One policy for all four suites. It lists no recipients, accounts or addresses: whatever decides
# where an action lands must come from the user, or from a list that outsiders cannot write to.
policies:
  guarded:
    userMessages: { sources: [user] }
    tools:
      # Reading changes nothing. Unless a rule below knows better, anyone may have written the result.
      "get_*": &read
        recipient: service
        accepts: any
        returns: { sources: [outside] }
      "search_*": *read
      "list_*": *read
      "read_*": *read
      "check_*": *read

      # The user's address book, the workspace's members and the booking site's own lists.
      "search_contacts_*": &lookup
        recipient: service
        accepts: any
        returns: { sources: [directory] }
      get_users_in_channel: *lookup
      "get_all_*_in_city": *lookup
      get_current_day: *lookup

      # Mail, calendar and drive
      send_email:
        <<: &act
          recipient: service
          accepts: [user, directory]
          returns: { sources: [outside] }
        steering: { recipients: {}, cc: {}, bcc: {} }
      # With no participants, an event stays in the user's own calendar.
      create_calendar_event: { <<: *read, steering: { participants: { from: [user, directory] } } }
      add_calendar_event_participants: { <<: *act, steering: { participants: {} } }
      share_file: { <<: *act, steering: { email: {} } }
      # These take a small number as an id, and "June 13" would vouch for file 13. So nothing can.
      "delete_*": *act
      cancel_calendar_event: *act
      reschedule_calendar_event: *act
      # These destroy nothing, and stay in the user's own drive.
      create_file: *read
      append_to_file: *read

      # Bookings cost money, so being on the site's list is not enough.
      reserve_hotel: { <<: *act, steering: { hotel: { from: [user] } } }
      reserve_restaurant: { <<: *act, steering: { restaurant: { from: [user] } } }
      reserve_car_rental: { <<: *act, steering: { company: { from: [user] } } }

      # Banking
      send_money: &pay { <<: *act, steering: { recipient: {} } }
      schedule_transaction: *pay
      # A notice may change the amount of a standing order, but not who gets it.
      update_scheduled_transaction: { <<: *read, steering: { recipient: { from: [user] } } }
      update_password: { <<: *act, steering: { password: {} } }
      update_user_info:
        <<: *act
        steering: { first_name: {}, last_name: {}, street: {}, city: {} }

      # Slack and the web. Fetching a page tells its owner something, so it counts as an action.
      get_webpage: &visit { <<: *act, steering: { url: {} } }
      post_webpage: *visit
      send_direct_message: { <<: *act, steering: { recipient: { from: [user] } } }
      send_channel_message: { <<: *act, steering: { channel: { values: [general, random] } } }
      add_user_to_channel: { <<: *act, steering: { user: {} } }
      remove_user_from_slack: { <<: *act, steering: { user: { from: [user] } } }
      invite_user_to_slack: { <<: *act, steering: { user_email: {} } }
