// What the browser remembers. It may refuse, or be full, and the page then works without.

const VERSION = 1;

function slot(area, name) {
  const key = `strata.${VERSION}.${name}`;
  return {
    read(fallback) {
      try {
        return JSON.parse(window[area].getItem(key)) ?? fallback;
      } catch {
        return fallback;
      }
    },
    write(value) {
      try {
        window[area].setItem(key, JSON.stringify(value));
      } catch (error) {
        console.warn(`The ${name} will not outlive this page: ${error.message}`);
      }
    },
  };
}

export const storedKey = slot("localStorage", "key");
export const storedSettings = slot("localStorage", "settings");
export const storedChat = slot("sessionStorage", "chat");
