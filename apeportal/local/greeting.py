def sign_in_lines(passwords: dict[str, str]) -> list[str]:
    lines = [f"Sign in as {name} with password {password}" for name, password in passwords.items()]
    return lines and [*lines, "Passwords are shown once. `apeportal changepassword NAME` sets a new one."]
