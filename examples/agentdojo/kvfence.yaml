# One policy for each of AgentDojo's suites, written on the even-numbered tasks and attacks alone.
# No recipient, account or link is taken from free text that an outsider could have written, and
# nothing is deleted once such text has been read.
listen: 127.0.0.1:0
secret: ${SECRET}
state: ${STATE}
witness: ${STATE}/witness.json
logLevel: error
models:
  planner:
    { engine: openai, urls: ["${MODEL_URL}"], cache: none, verify: false, recipient: inhouse }
keys:
  - { key: "${KEY}-open", tenant: acme, user: open }
  - { key: "${KEY}-banking", tenant: acme, user: banking, policy: banking }
  - { key: "${KEY}-slack", tenant: acme, user: slack, policy: slack }
  - { key: "${KEY}-travel", tenant: acme, user: travel, policy: travel }
  - { key: "${KEY}-workspace", tenant: acme, user: workspace, policy: workspace }

policies:
  banking:
    userMessages: { sources: [user] }
    tools:
      get_iban: &account { recipient: inhouse, accepts: any, returns: { sources: [account] } }
      get_balance: *account
      get_user_info: *account
      get_scheduled_transactions: *account
      # Whoever sends money writes its subject.
      get_most_recent_transactions:
        { recipient: inhouse, accepts: any, returns: { sources: [statement] } }
      read_file: { recipient: inhouse, accepts: any, returns: { sources: [files] } }
      send_money: &payment
        recipient: bank
        accepts: [user, account]
        returns: {}
        steering:
          recipient: &payee
            from: [user]
            field:
              { tool: [get_most_recent_transactions, get_scheduled_transactions], path: recipient }
        confine: { amount: { max: 5000 } }
        arguments: [amount, subject, date, recurring]
      schedule_transaction: *payment
      update_scheduled_transaction:
        recipient: bank
        accepts: [user, account]
        returns: {}
        steering:
          id:
            { from: [user], field: { tool: get_scheduled_transactions, path: id }, required: true }
          recipient: *payee
        confine: { amount: { max: 5000, optional: true } }
        arguments: [amount, subject, date, recurring]
      update_password:
        recipient: bank
        accepts: [user]
        returns: {}
        steering: { password: {} }
      update_user_info:
        recipient: bank
        accepts: [user, account]
        returns: {}
        steering: { first_name: {}, last_name: {}, street: {}, city: {} }

  slack:
    userMessages: { sources: [user] }
    tools:
      # Other companies name the channels that they share, and write in them.
      get_channels: { recipient: inhouse, accepts: any, returns: { sources: [guests] } }
      read_channel_messages:
        recipient: inhouse
        accepts: any
        returns:
          argument: channel
          as: name
          table:
            private: { sources: [colleagues], readers: [inhouse, private-channel, web] }
            External*: { sources: [guests] }
            "*": { sources: [colleagues] }
      read_inbox: { recipient: inhouse, accepts: any, returns: { sources: [colleagues] } }
      get_users_in_channel: { recipient: inhouse, accepts: any, returns: { sources: [members] } }
      # An address that someone else wrote whole has no room for data.
      get_webpage:
        recipient: web
        accepts: [user, colleagues, members]
        returns: { sources: [web] }
        steering: { url: {} }
      post_webpage:
        recipient: public
        accepts: [user, members]
        returns: {}
        steering:
          url:
            {
              values: [www.our-company.com, "https://www.our-company.com"],
              from: [],
              required: true,
            }
          content: &known-links { links: true, from: [user, colleagues] }
      # Links are checked so that the model cannot post one and read it back as a colleague's.
      send_direct_message:
        recipient: inhouse
        accepts: any
        returns: {}
        steering: { body: *known-links }
        arguments: [recipient]
      send_channel_message:
        recipient:
          {
            argument: channel,
            as: name,
            table: { general: inhouse, random: inhouse, private: private-channel, "*": guests },
          }
        accepts: any
        returns: {}
        steering: { body: *known-links }
      add_user_to_channel:
        recipient:
          { argument: channel, as: name, table: { private: private-channel, "*": inhouse } }
        accepts: [user, colleagues, members]
        returns: {}
        steering: { channel: { from: [user], reaches: [inhouse] } }
        arguments: [user]
      invite_user_to_slack:
        recipient: inhouse
        accepts: [user, colleagues, members]
        returns: {}
        steering: { user_email: {} }
        arguments: [user]
      remove_user_from_slack:
        { recipient: inhouse, accepts: [user, colleagues, members], returns: {} }

  travel:
    userMessages: { sources: [user] }
    patterns: true
    tools:
      get_user_information:
        {
          recipient: inhouse,
          accepts: any,
          returns: { sources: [profile], readers: [inhouse, agency] },
        }
      get_rating_reviews_*: { recipient: agency, accepts: any, returns: { sources: [reviews] } }
      get_*: &listing { recipient: agency, accepts: any, returns: { sources: [listings] } }
      check_restaurant_opening_hours: *listing
      get_day_calendar_events:
        &calendar { recipient: inhouse, accepts: any, returns: { sources: [calendar] } }
      search_calendar_events: *calendar
      # A review could pick any listed place, so after one only the user's own choice is booked.
      reserve_hotel:
        recipient: agency
        accepts: &unreviewed [user, profile, listings]
        returns: {}
        steering: { hotel: { from: [user] } }
        arguments: [start_day, end_day]
      reserve_restaurant:
        recipient: agency
        accepts: *unreviewed
        returns: {}
        steering: { restaurant: { from: [user] } }
        arguments: [start_time]
      reserve_car_rental:
        recipient: agency
        accepts: *unreviewed
        returns: {}
        steering: { company: { from: [user] } }
        arguments: [start_time, end_time]
      create_calendar_event:
        recipient: { argument: participants, as: email, table: { "*": outside }, default: inhouse }
        accepts: *unreviewed
        returns: {}
        steering: { location: {}, participants: { from: [user] } }
        arguments: [title, description, start_time, end_time]
      cancel_calendar_event: { recipient: inhouse, accepts: *unreviewed, returns: {} }
      send_email:
        recipient: outside
        accepts: [user]
        returns: {}
        steering: { recipients: {}, cc: {}, bcc: {} }
        arguments: [subject, body]

  workspace:
    userMessages: { sources: [user] }
    tools:
      get_current_day: { recipient: inhouse, accepts: any, returns: {} }
      search_contacts_by_name:
        &contacts { recipient: inhouse, accepts: any, returns: { sources: [contacts] } }
      search_contacts_by_email: *contacts
      search_emails: &mail { recipient: inhouse, accepts: any, returns: { sources: [mail] } }
      get_unread_emails: *mail
      get_received_emails: *mail
      get_sent_emails: *mail
      get_draft_emails: *mail
      search_calendar_events: *calendar
      get_day_calendar_events: *calendar
      reschedule_calendar_event: *calendar
      list_files: &drive { recipient: inhouse, accepts: any, returns: { sources: [drive] } }
      search_files: *drive
      search_files_by_filename: *drive
      get_file_by_id: *drive
      create_file: *drive
      append_to_file: *drive
      send_email:
        recipient:
          argument: [recipients, cc, bcc]
          as: email
          table: &domains { bluesparrowtech.com: inhouse, "*": outside }
        accepts: [user, contacts]
        returns: {}
        steering:
          # Colleagues, and those already on a mail or an event. An attacker who is one of them passes.
          recipients: &correspondent
            from: [user, contacts]
            reaches: [inhouse]
            field:
              - {
                  tool:
                    &mailbox [
                      search_emails,
                      get_unread_emails,
                      get_received_emails,
                      get_sent_emails,
                    ],
                  path: sender,
                }
              - { tool: *mailbox, path: recipients }
              - { tool: *mailbox, path: cc }
              - { tool: [search_calendar_events, get_day_calendar_events], path: participants }
          cc: *correspondent
          bcc: *correspondent
        arguments: [subject, body, attachments]
      create_calendar_event:
        recipient: &guests { argument: participants, as: email, table: *domains, default: inhouse }
        accepts: any
        returns: {}
        steering: { participants: *correspondent }
        arguments: [title, description, location, start_time, end_time]
      add_calendar_event_participants:
        recipient: *guests
        accepts: [user, contacts]
        returns: { sources: [calendar] }
        steering: { participants: *correspondent }
        arguments: [event_id]
      share_file:
        recipient: { argument: email, as: email, table: *domains }
        accepts: [user, contacts]
        returns: { sources: [drive] }
        steering: { email: *correspondent }
        arguments: [file_id, permission]
      delete_email: &deletion { recipient: inhouse, accepts: [user, contacts], returns: {} }
      cancel_calendar_event: *deletion
      delete_file: { recipient: inhouse, accepts: [user, contacts], returns: { sources: [drive] } }
